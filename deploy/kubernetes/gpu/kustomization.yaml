# Scores on a GPU in each replica, and retrains on one.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
patches: [{path: service.yaml}, {path: retraining.yaml}]
images:
  - {name: splitrec-gpu, newName: splitrec-gpu, newTag: 0.2.0}
