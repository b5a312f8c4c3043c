# The agent's account, and all that it may do. It needs Kubernetes 1.30 or later, for the admission policies.
# docs/kubernetes.md gives the reason for each right.
apiVersion: v1
kind: Namespace
metadata:
  name: gpuyard
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpuyard-agent
  namespace: gpuyard
---
# RBAC cannot say "only in the namespaces that it made", so these policies do. They come before the binding, and hold
# for whoever has the verb `obey` below, so that renaming the account does not free it. Administrators are exempt.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpuyard-namespaces
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [namespaces]}
  matchConditions:
    - name: not-an-administrator
      expression: "!authorizer.group('*').resource('*').check('*').allowed()"
  variables:
    - name: isAgent
      expression: "authorizer.group('gpuyard.io').resource('fences').check('obey').allowed()"
    - name: labels
      expression: "object.metadata.?labels.orValue({})"
    - name: oldLabels
      expression: "oldObject == null ? {} : oldObject.metadata.?labels.orValue({})"
    - name: ownLabels
      expression: >-
        ['gpuyard.io/owner', 'gpuyard.io/project', 'kubernetes.io/metadata.name',
         'pod-security.kubernetes.io/enforce', 'pod-security.kubernetes.io/enforce-version']
  validations:
    - expression: >-
        variables.isAgent || !('gpuyard.io/owner' in variables.labels) ||
        variables.labels['gpuyard.io/owner'] == variables.oldLabels[?'gpuyard.io/owner'].orValue('')
      message: Only GPUyard's agent or an administrator may mark a namespace as GPUyard's.
      reason: Forbidden
    - expression: >-
        !variables.isAgent || (object.metadata.name.startsWith('gpuyard-') && 'gpuyard.io/owner' in variables.labels &&
        (oldObject == null || variables.oldLabels[?'gpuyard.io/owner'].orValue('') == variables.labels['gpuyard.io/owner']))
      message: GPUyard's agent may only make namespaces that begin with gpuyard-, and change those that it made.
      reason: Forbidden
    - expression: >-
        !variables.isAgent || (variables.labels[?'pod-security.kubernetes.io/enforce'].orValue('') == 'restricted' &&
        variables.labels[?'pod-security.kubernetes.io/enforce-version'].orValue('latest') == 'latest')
      message: GPUyard's namespaces keep the restricted Pod Security level.
      reason: Forbidden
    - expression: >-
        !variables.isAgent || (
        variables.labels.all(key, key in variables.ownLabels ||
          (key in variables.oldLabels && variables.oldLabels[key] == variables.labels[key])) &&
        variables.oldLabels.all(key, key in variables.labels) &&
        object.metadata.?annotations.orValue({}) == (oldObject == null ? {} : oldObject.metadata.?annotations.orValue({})))
      message: GPUyard's agent may set only its own labels on a namespace, as other policies may trust the rest.
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpuyard-namespaces
spec:
  policyName: gpuyard-namespaces
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpuyard-bindings
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [rbac.authorization.k8s.io]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [rolebindings]
  matchConditions:
    - name: the-agent
      expression: >-
        authorizer.group('gpuyard.io').resource('fences').check('obey').allowed() &&
        !authorizer.group('*').resource('*').check('*').allowed()
  validations:
    - expression: >-
        request.namespace.startsWith('gpuyard-') && has(namespaceObject.metadata.labels) &&
        'gpuyard.io/owner' in namespaceObject.metadata.labels
      message: GPUyard's agent may take rights only in the namespaces that it made.
      reason: Forbidden
    - expression: >-
        object.roleRef.kind == 'ClusterRole' && object.roleRef.name == 'gpuyard-project' &&
        object.?subjects.orValue([]).all(it, it.kind == 'User' && it.name == request.userInfo.username)
      message: GPUyard's agent may bind only the role gpuyard-project, and only to itself.
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpuyard-bindings
spec:
  policyName: gpuyard-bindings
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpuyard-pods
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchExpressions: [{key: gpuyard.io/owner, operator: Exists}]
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  matchConditions:
    - name: the-agent
      expression: >-
        authorizer.group('gpuyard.io').resource('fences').check('obey').allowed() &&
        !authorizer.group('*').resource('*').check('*').allowed()
  validations:
    - expression: >-
        'pod-security.kubernetes.io/enforce' in namespaceObject.metadata.labels &&
        namespaceObject.metadata.labels['pod-security.kubernetes.io/enforce'] == 'restricted'
      message: GPUyard's agent may make pods only under the restricted Pod Security level.
      reason: Forbidden
    - expression: "!object.spec.?priorityClassName.orValue('').startsWith('system-')"
      message: GPUyard's pods may not have a system priority, for which the kubelet would evict others' pods.
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpuyard-pods
spec:
  policyName: gpuyard-pods
  validationActions: [Deny]
---
# Inside a project's namespace. The agent binds this to itself in each one that it makes.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuyard-project
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, get, list, patch, delete]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  # A WebSocket opens with GET, and newer API servers ask for `create` as well.
  - {apiGroups: [""], resources: [pods/attach, pods/exec, pods/portforward], verbs: [get, create]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
  - {apiGroups: [""], resources: [secrets], verbs: [create, get]}
  - {apiGroups: [""], resources: [serviceaccounts], resourceNames: [default], verbs: [get]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [create, get]}
  - {apiGroups: [""], resources: [resourcequotas], verbs: [create, get, update]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [create, list, update, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuyard-agent
rules:
  - {apiGroups: [""], resources: [nodes, pods], verbs: [list, watch]}
  - {apiGroups: [metrics.k8s.io], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [namespaces], verbs: [create, get, list, patch]}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [rolebindings], verbs: [create]}
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings]
    resourceNames: [gpuyard-agent]
    verbs: [get, update]
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: [gpuyard-project], verbs: [bind]}
  # This allows nothing. It puts its holder under the admission policies.
  - {apiGroups: [gpuyard.io], resources: [fences], verbs: [obey]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpuyard-agent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpuyard-agent}
subjects:
  - {kind: ServiceAccount, name: gpuyard-agent, namespace: gpuyard}
---
# In its own namespace: its credentials for the server, and the lease that keeps a second agent waiting.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gpuyard-agent
  namespace: gpuyard
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [gpuyard-agent], verbs: [get, update]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [gpuyard-agent], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gpuyard-agent
  namespace: gpuyard
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpuyard-agent}
subjects:
  - {kind: ServiceAccount, name: gpuyard-agent, namespace: gpuyard}
