apiVersion: batch/v1
kind: CronJob
metadata:
  name: splitrec-retraining
spec:
  jobTemplate:
    spec:
      template:
        spec:
          tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
          containers:
            - name: retraining
              command: [splitrec, retrain, --exit-zero, --config, /retraining/settings.toml, --device, cuda]
              resources:
                limits: {nvidia.com/gpu: 1}
