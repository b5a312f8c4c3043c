# A claim on the storage reaches every project's files. So only GPUyard's namespaces may make one: this keeps every
# storage class whose name begins with gpuyard- from the cluster's other users.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpuyard-claims
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchExpressions:
        - {key: gpuyard.io/owner, operator: DoesNotExist}
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [gpuyard]}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [persistentvolumeclaims]}
  validations:
    - expression: >-
        !object.spec.?storageClassName.orValue('').startsWith('gpuyard-') &&
        !object.metadata.?annotations[?'volume.beta.kubernetes.io/storage-class'].orValue('').startsWith('gpuyard-')
      message: This storage class holds the files of GPUyard's projects, and is only for GPUyard's namespaces.
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpuyard-claims
spec:
  policyName: gpuyard-claims
  validationActions: [Deny]
