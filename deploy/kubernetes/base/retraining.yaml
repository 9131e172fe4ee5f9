apiVersion: batch/v1
kind: CronJob
metadata:
  name: splitrec-retraining
spec:
  schedule: "17 3 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 1
      activeDeadlineSeconds: 72000
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: retraining
              image: splitrec-training
              # A model that is not better is no failure of the Job. The service's metrics have the verdict.
              command: [splitrec, retrain, --exit-zero, --config, /retraining/settings.toml]
              envFrom: [{secretRef: {name: splitrec-models}}]
              env:
                - {name: OMP_NUM_THREADS, value: "2"}
                - name: SPLITREC_STORE
                  valueFrom:
                    secretKeyRef: {name: splitrec, key: SPLITREC_STORE}
                - name: SPLITREC_KEY_PREFIX
                  valueFrom:
                    secretKeyRef: {name: splitrec, key: SPLITREC_KEY_PREFIX, optional: true}
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {memory: 8Gi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: retraining, mountPath: /retraining}
                - {name: scratch, mountPath: /tmp}
          volumes:
            - name: retraining
              configMap: {name: splitrec-retraining}
            - name: scratch
              emptyDir: {}
