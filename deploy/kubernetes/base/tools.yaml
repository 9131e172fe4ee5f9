# Somewhere to run `splitrec publish` and `splitrec rollback`, with the bucket's keys.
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
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: tools
          image: splitrec
          command: [sleep, infinity]
          envFrom: [{secretRef: {name: splitrec-models}}]
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
