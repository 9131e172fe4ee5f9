# deploy/README.md says what to do before and after `kubectl apply -k`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../redis, tools.yaml, service.yaml, scaling.yaml, retraining.yaml]
configMapGenerator:
  - name: splitrec-retraining
    files: [settings.toml]
# Put in where you pushed the Dockerfile's targets.
images:
  - {name: splitrec, newName: splitrec, newTag: 0.2.0}
  - {name: splitrec-training, newName: splitrec-training, newTag: 0.2.0}
