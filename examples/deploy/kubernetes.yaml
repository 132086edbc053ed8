# Pods share the streams through PostgreSQL. First:
#   kubectl create secret generic agents --from-literal=store=postgresql://USER:PASSWORD@HOST/DATABASE \
#     --from-literal=token="$(openssl rand -hex 32)"
apiVersion: apps/v1
kind: Deployment
metadata:
  name: agents
spec:
  replicas: 2
  strategy:
    type: RollingUpdate
    rollingUpdate:
      # A new pod is ready before an old one drains, so each stream has somewhere to go as it exits.
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      app: agents
  template:
    metadata:
      labels:
        app: agents
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: agents
          image: agents:1
          # Less than the pod's grace, whose clock starts before the hook's command has.
          args: ["--grace", "27", "--host", "$(POD_NAME)", "--log-format", "json"]
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: DRAINPOOL_STORE
              valueFrom:
                secretKeyRef:
                  name: agents
                  key: store
            - name: DRAINPOOL_TOKEN
              valueFrom:
                secretKeyRef:
                  name: agents
                  key: token
          ports:
            - name: http
              containerPort: 8080
          lifecycle:
            preStop:
              # Not httpGet, whose headers cannot come from a Secret. Without --host, `drain` would drain every pod.
              # The sleep runs beside it: until the Service has dropped this pod, callers get a 503, not a reset.
              exec:
                command:
                  - sh
                  - -c
                  - sleep 2 & drainpool drain --host "$POD_NAME" --reason k8s-prestop --wait && wait
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 2
          livenessProbe:
            httpGet:
              path: /livez
              port: http
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 250m
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: ["ALL"]
          volumeMounts:
            # For the pool's lock and control socket.
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: agents
spec:
  selector:
    app: agents
  ports:
    - name: http
      port: 80
      targetPort: http
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: agents
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app: agents
