# A world and six actors, each in its own container: docker compose -f deploy/compose.yaml up
# The run is /runs/run in the volume `runs`. Bringing it up again resumes an unfinished run.
# On `stop` the actors play on for up to 5 s, in which the world takes a checkpoint.
name: memefield

x-memefield: &memefield
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  init: true
  restart: on-failure:10
  volumes:
    - runs:/runs
    - kernels:/home/memefield/.cache
  # A finished run has a summary and no start file. Then there is nothing to do, which is no failure.
  entrypoint:
    - sh
    - -c
    - >-
      if [ -e run/summary.json ] && [ ! -e run/start.msgpack ];
      then echo "The run is complete."; else eval "$$0"; fi

services:
  world:
    <<: *memefield
    stop_grace_period: 1m
    command:
      - >-
        [ -e run ] ||
        python -P -m world.server etl-p --out run --bind 0.0.0.0:5555 --advertise world --prepare;
        exec python -P -m world.server --resume run
  navigator:
    <<: *memefield
    command: [exec python -P -m agents navigator --ticket run/ticket.json]
    deploy:
      replicas: 3
  predator:
    <<: *memefield
    command: [exec python -P -m agents predator --ticket run/ticket.json]
    deploy:
      replicas: 3

volumes:
  runs:
  kernels:
