# Service discovery watches the pods of this namespace.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: router
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: router
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: router
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: router}
subjects:
  - {kind: ServiceAccount, name: router}
