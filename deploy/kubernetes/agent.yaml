# The agent, inside its cluster. Apply rights.yaml first, and make the Secret gpuyard-settings: see docs/kubernetes.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gpuyard-agent
  namespace: gpuyard
spec:
  replicas: 1
  strategy: {type: Recreate} # Jobs run on meanwhile, and a second agent would only wait for the lease.
  selector:
    matchLabels: {app.kubernetes.io/name: gpuyard-agent}
  template:
    metadata:
      labels: {app.kubernetes.io/name: gpuyard-agent}
    spec:
      serviceAccountName: gpuyard-agent
      enableServiceLinks: false # They would be named GPUYARD_AGENT_..., as its options are.
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      # Kubernetes would wait five minutes before it moves the agent off a dead node.
      tolerations:
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 20}
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 20}
      containers:
        - name: agent
          image: gpuyard-agent:0.2.0 # Built from the Dockerfile here. Put in the name that you pushed it under.
          args: [kubernetes]
          envFrom:
            - secretRef: {name: gpuyard-settings}
          env:
            - {name: NODE_ADDRESS, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            # Where the server reaches the door. Behind a load balancer, give its address and port.
            - {name: GPUYARD_AGENT_ADVERTISE, value: "$(NODE_ADDRESS):30790"}
            - {name: GPUYARD_AGENT_DOOR_PORT, value: "14790"}
            - {name: GPUYARD_AGENT_STATE, value: /state/agent}
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
          ports:
            - {name: door, containerPort: 14790}
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /state}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: state, emptyDir: {}} # Its credentials are in a Secret, and its members in their pods.
        - {name: tmp, emptyDir: {}}
---
# The door, for shells, notebooks and services. It opens only to the server's certificate.
apiVersion: v1
kind: Service
metadata:
  name: gpuyard-agent
  namespace: gpuyard
spec:
  type: NodePort
  externalTrafficPolicy: Local
  selector: {app.kubernetes.io/name: gpuyard-agent}
  ports:
    - {name: door, port: 14790, targetPort: door, nodePort: 30790}
