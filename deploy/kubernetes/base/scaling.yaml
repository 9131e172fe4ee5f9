apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: splitrec
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: splitrec}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: splitrec
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: splitrec}
