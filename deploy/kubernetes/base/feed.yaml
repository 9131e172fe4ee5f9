# Keeps the catalog equal to a product feed. deploy/README.md says how to turn it on.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: splitrec-feed
spec:
  schedule: "7 * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 1
      activeDeadlineSeconds: 3000
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: feed
              image: splitrec
              command: [splitrec, import, --replace, --url, "http://splitrec"]
              envFrom: [{secretRef: {name: splitrec-feed}}]
              resources:
                requests: {cpu: 500m, memory: 1Gi}
                limits: {memory: 1Gi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts: [{name: scratch, mountPath: /tmp}]
          volumes:
            - name: scratch
              emptyDir: {}
