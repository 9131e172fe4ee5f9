# The folder of published models, which every replica watches.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: splitrec-models
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 10Gi}
---
# Somewhere to run `splitrec publish` and `splitrec rollback`. The replicas mount the folder read-only.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: splitrec-tools
spec:
  serviceName: splitrec-tools
  selector:
    matchLabels: {app: splitrec-tools}
  template:
    metadata:
      labels: {app: splitrec-tools}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 1
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: tools
          image: splitrec
          command: [sleep, infinity]
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts: [{name: models, mountPath: /models}]
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: splitrec-models}
