# One storage, as volumes that are all the same folder. The agent's claim takes one, and each project's another.
# Put in your own server and export, or a `csi` source. Add a line for each further project.
apiVersion: v1
kind: List
items:
  - &volume
    apiVersion: v1
    kind: PersistentVolume
    metadata: {name: gpuyard-storage-0}
    spec:
      storageClassName: gpuyard-storage
      accessModes: [ReadWriteMany]
      capacity: {storage: 1Gi} # A volume must name a size. It limits nothing.
      persistentVolumeReclaimPolicy: Retain # Any other would erase all projects' files along with one claim.
      nfs: {server: nfs.example.com, path: /export/gpuyard}
  - {<<: *volume, metadata: {name: gpuyard-storage-1}}
  - {<<: *volume, metadata: {name: gpuyard-storage-2}}
  - {<<: *volume, metadata: {name: gpuyard-storage-3}}
  - {<<: *volume, metadata: {name: gpuyard-storage-4}}
  - {<<: *volume, metadata: {name: gpuyard-storage-5}}
  - {<<: *volume, metadata: {name: gpuyard-storage-6}}
  - {<<: *volume, metadata: {name: gpuyard-storage-7}}
  - {<<: *volume, metadata: {name: gpuyard-storage-8}}
  - {<<: *volume, metadata: {name: gpuyard-storage-9}}
