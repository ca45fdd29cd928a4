# DATA=/folder/with/inputs docker compose -f deploy/compose.yaml up --build --exit-code-from job
# No port is published and the network is internal, because whoever reaches a scheduler can run code.
x-dratio: &dratio
  image: dratio:local
  user: ${RUN_AS:-1000}
  volumes:
    - ${DATA:?set DATA to the folder of the inputs}:/data

services:
  scheduler:
    <<: *dratio
    build: {context: .., dockerfile: deploy/Dockerfile}
    command: [dask, scheduler, --host, scheduler, --port, "8786", --no-dashboard, --dashboard-address, "127.0.0.1:0"]

  worker:
    <<: *dratio
    command: [dask, worker, --nthreads, "1", --memory-limit, 2GiB, --no-dashboard, --dashboard-address, "127.0.0.1:0"]
    environment: &cluster
      DASK_SCHEDULER_ADDRESS: tcp://scheduler:8786
      DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT: 60s
    depends_on: [scheduler]
    deploy:
      replicas: 2
      resources:
        limits: {cpus: "1", memory: 2560M}

  job:
    <<: *dratio
    command: [dratio, weights, source.csv, target, -o, weights.csv, --report, report.html, --checkpoint, checkpoint]
    environment: *cluster
    depends_on: [worker]

networks:
  default:
    internal: true
