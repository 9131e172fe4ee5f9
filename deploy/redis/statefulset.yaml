apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: splitrec-redis
spec:
  serviceName: splitrec-redis
  selector:
    matchLabels: {app: splitrec-redis}
  template:
    metadata:
      labels: {app: splitrec-redis}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        fsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: redis
          image: redis:7
          # Rewriting the append-only file can double Redis's memory, so it may fill half of its limit.
          args: [redis-server, /etc/redis/redis.conf, --requirepass, $(REDISCLI_AUTH), --maxmemory, 2gb]
          env:
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: {name: splitrec, key: REDIS_PASSWORD}
          ports: [{name: redis, containerPort: 6379}]
          readinessProbe:
            exec:
              command: [sh, -c, redis-cli ping | grep PONG]
            periodSeconds: 2
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/redis}
            - {name: histories, mountPath: /data}
      volumes:
        - name: settings
          configMap: {name: splitrec-redis}
  volumeClaimTemplates:
    - metadata:
        name: histories
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: splitrec-redis
spec:
  selector: {app: splitrec-redis}
  ports: [{name: redis, port: 6379}]
