apiVersion: apps/v1
kind: Deployment
metadata:
  name: splitrec
spec:
  selector:
    matchLabels: {app: splitrec}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app: splitrec}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # or the Service below would set SPLITREC_PORT to its own URL
      terminationGracePeriodSeconds: 40 # the drain, and 20 s for the last requests
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: splitrec}
      containers:
        - name: splitrec
          image: splitrec
          envFrom: [{secretRef: {name: splitrec}}, {secretRef: {name: splitrec-models}}]
          env:
            - {name: SPLITREC_MODEL, value: $(SPLITREC_MODELS)}
            - {name: NUMBA_CACHE_DIR, value: /tmp/numba} # so that a restarted container compiles nothing
            - {name: SPLITREC_DRAIN_S, value: "10"} # until every load balancer knows that the pod is going
          ports: [{name: http, containerPort: 8000}]
          startupProbe:
            httpGet: {path: /health/live, port: http}
            periodSeconds: 2
            failureThreshold: 90
          readinessProbe:
            httpGet: {path: /health/ready, port: http}
            periodSeconds: 3
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /health/live, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          # One worker. During a swap it holds two models, each of up to a million items.
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: scratch
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: splitrec
spec:
  selector: {app: splitrec}
  ports: [{name: http, port: 80, targetPort: http}]
