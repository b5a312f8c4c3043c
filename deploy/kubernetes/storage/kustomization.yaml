# The agent with a shared storage. This takes the place of applying rights.yaml and agent.yaml:
#   kubectl kustomize --load-restrictor LoadRestrictionsNone deploy/kubernetes/storage | kubectl apply -f -
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
sortOptions: {order: fifo} # The policies come before what they guard.
resources: [../rights.yaml, policy.yaml, volumes.yaml, claim.yaml, ../agent.yaml]
patches:
  - path: agent.yaml
