# One Redis for the Kubernetes manifests. With a Redis of your own, leave this out and set SPLITREC_STORE.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [statefulset.yaml]
configMapGenerator:
  - name: splitrec-redis
    files: [redis.conf]
