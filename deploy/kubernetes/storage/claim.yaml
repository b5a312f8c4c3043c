# The agent's own way to the storage. It makes each project's claim itself.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: gpuyard-storage
  namespace: gpuyard
spec:
  storageClassName: gpuyard-storage
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 1Gi}
