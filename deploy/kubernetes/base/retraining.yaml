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
      podFailurePolicy: # the new model was worse, or there were too few new events: a second try would end the same
        rules:
          - action: FailJob
            onExitCodes: {operator: In, values: [3, 4]}
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            fsGroup: 10001
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: retraining
              image: splitrec-training
              command: [splitrec, retrain, --models, /models, --config, /retraining/settings.toml]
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
                - {name: models, mountPath: /models}
                - {name: retraining, mountPath: /retraining}
                - {name: scratch, mountPath: /tmp}
          volumes:
            - name: models
              persistentVolumeClaim: {claimName: splitrec-models}
            - name: retraining
              configMap: {name: splitrec-retraining}
            - name: scratch
              emptyDir: {}
