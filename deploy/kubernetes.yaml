# A node on each machine, with a sample function beside it. Build the image from
# deploy/Dockerfile, put it where your cluster can get it, and name it below.
#
#   kubectl create namespace dunlin
#   dunlin keygen cluster.key
#   kubectl -n dunlin create secret generic dunlin-key --from-file=cluster.key
#   kubectl -n dunlin apply -f deploy/kubernetes.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: dunlin
data:
  node.yaml: |
    cluster_key_file: /etc/dunlin/cluster.key
    join: [dunlin-peers]
    docker: "off"
    functions:
      - {name: echo, url: "http://127.0.0.1:9000", sla: 200ms, idempotent: true}
---
# Its name resolves to every node, ready or not, which is how they find each other.
apiVersion: v1
kind: Service
metadata:
  name: dunlin-peers
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: dunlin}
  ports:
    - {name: gossip, port: 7946}
---
apiVersion: v1
kind: Service
metadata:
  name: dunlin
spec:
  selector: {app.kubernetes.io/name: dunlin}
  ports:
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: dunlin
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: dunlin}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 1}
  template:
    metadata:
      labels: {app.kubernetes.io/name: dunlin}
      # The job that scrapes these needs a token: dunlin token create prometheus --read-only
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8080"}
    spec:
      automountServiceAccountToken: false
      # The services would otherwise fill the environment with DUNLIN_ variables.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 3600 # A node leaves as soon as its calls have ended.
      securityContext:
        seccompProfile: {type: RuntimeDefault}
      # As a sidecar (Kubernetes 1.29 or later) the function stops only once the node has drained.
      initContainers:
        - name: echo
          image: dunlin
          imagePullPolicy: IfNotPresent
          restartPolicy: Always
          args: [sample, echo]
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      containers:
        - name: node
          image: dunlin
          imagePullPolicy: IfNotPresent
          args: [node, --config, /etc/dunlin-config/node.yaml]
          env:
            - {name: DUNLIN_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: DUNLIN_ADVERTISE, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          ports:
            - {name: http, containerPort: 8080}
            - {name: ui, containerPort: 9080}
            - {name: gossip, containerPort: 7946}
            - {name: gossip-udp, containerPort: 7946, protocol: UDP}
            - {name: rpc, containerPort: 7947}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 100m, memory: 64Mi}
          securityContext:
            # The kubelet makes the data folder for root.
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/dunlin-config, readOnly: true}
            - {name: key, mountPath: /etc/dunlin, readOnly: true}
            - {name: data, mountPath: /var/lib/dunlin}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: dunlin}}
        - {name: key, secret: {secretName: dunlin-key, defaultMode: 256}} # 0400
        # A node's ID, its stored async calls and what it has learned outlive the pod.
        - {name: data, hostPath: {path: /var/lib/dunlin-kubernetes, type: DirectoryOrCreate}}
        - {name: tmp, emptyDir: {}}
