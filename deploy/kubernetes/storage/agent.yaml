# What changes for an agent that has a storage. It gives folders to projects, and opens files as their users, so it is
# root, with five capabilities. Only its own namespace falls to `baseline`, and it has no right to make a pod there.
apiVersion: v1
kind: Namespace
metadata:
  name: gpuyard
  labels:
    pod-security.kubernetes.io/enforce: baseline
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gpuyard-agent
  namespace: gpuyard
spec:
  template:
    spec:
      securityContext: {runAsNonRoot: false, runAsUser: 0, runAsGroup: 0}
      containers:
        - name: agent
          env:
            # The storage's path, as the portal's admin has it, and the class of its volumes.
            - {name: GPUYARD_AGENT_STORAGE, value: /mnt/gpuyard=gpuyard-storage}
          securityContext:
            capabilities: {drop: [ALL], add: [CHOWN, DAC_OVERRIDE, FOWNER, SETGID, SETUID]}
          volumeMounts:
            - {name: storage, mountPath: /mnt/gpuyard}
      volumes:
        - name: storage
          persistentVolumeClaim: {claimName: gpuyard-storage}
