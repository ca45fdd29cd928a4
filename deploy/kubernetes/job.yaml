# Needs the Dask operator, the image from deploy/Dockerfile, a ReadWriteMany claim "dratio-data",
# and a secret "dratio-tls". deploy/README.md says how to make them.
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: dratio
spec:
  job:
    spec:
      restartPolicy: Never  # A bad input would otherwise be retried for ever.
      automountServiceAccountToken: false
      volumes: &volumes
        - {name: data, persistentVolumeClaim: {claimName: dratio-data}}
        - {name: tls, secret: {secretName: dratio-tls, defaultMode: 0440}}
      securityContext: &user {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
      containers:
        - name: job
          image: dratio:local
          args: [dratio, weights, source.csv, target, -o, weights.csv, --report, report.html,
                 --checkpoint, checkpoint, --scheduler, "tls://dratio-scheduler:8786",
                 --tls-ca-file, /tls/tls.crt, --tls-cert, /tls/tls.crt, --tls-key, /tls/tls.key]
          env:
            - {name: DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT, value: 300s}
          volumeMounts: &mounts
            - {name: data, mountPath: /data}
            - {name: tls, mountPath: /tls, readOnly: true}
          resources: &resources
            requests: {cpu: "1", memory: 2Gi}
            limits: {cpu: "1", memory: 2560Mi}
  cluster:
    spec:
      scheduler:
        spec:
          automountServiceAccountToken: false
          volumes: *volumes
          securityContext: *user
          containers:
            - name: scheduler
              image: dratio:local
              args: [dask, scheduler, --protocol, tls, --host, "0.0.0.0", --port, "8786",
                     --no-dashboard, --dashboard-address, "0.0.0.0:8787",
                     --tls-ca-file, /tls/tls.crt, --tls-cert, /tls/tls.crt, --tls-key, /tls/tls.key]
              ports:
                - {name: tcp-comm, containerPort: 8786, protocol: TCP}
                - {name: http-dashboard, containerPort: 8787, protocol: TCP}
              readinessProbe:
                httpGet: {path: /health, port: http-dashboard}
              volumeMounts: *mounts
              resources: *resources
        service:
          type: ClusterIP
          selector:
            dask.org/cluster-name: dratio
            dask.org/component: scheduler
          ports:
            - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
            - {name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP}
      worker:
        replicas: 4
        spec:
          automountServiceAccountToken: false
          volumes: *volumes
          securityContext: *user
          containers:
            - name: worker
              image: dratio:local
              args: [dask, worker, "tls://dratio-scheduler:8786", --name, $(DASK_WORKER_NAME),
                     --nthreads, "1", --memory-limit, 2GiB,
                     --no-dashboard, --dashboard-address, "127.0.0.1:0",
                     --tls-ca-file, /tls/tls.crt, --tls-cert, /tls/tls.crt, --tls-key, /tls/tls.key]
              volumeMounts: *mounts
              resources: *resources
---
# Only the job's own pods reach its scheduler and workers. The operator may ask the scheduler's
# HTTP port about the workers.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: dratio
spec:
  podSelector:
    matchLabels: {dask.org/cluster-name: dratio}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {dask.org/cluster-name: dratio}
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: dask-operator}
      ports:
        - {port: 8787, protocol: TCP}
