apiVersion: apps/v1
kind: Deployment
metadata:
  name: splitrec
spec:
  strategy:
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0} # there may be no spare card
  template:
    spec:
      tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
      containers:
        - name: splitrec
          image: splitrec-gpu
          env: [{name: SPLITREC_WORKERS, value: "4"}] # they share the card
          resources:
            requests: {cpu: "4", memory: 8Gi}
            limits: {memory: 12Gi, nvidia.com/gpu: 1}
