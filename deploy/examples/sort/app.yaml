# dunlin deploy app.yaml                    # each node needs dunlin in its PATH
# dunlin job run sort *.txt -o sorted
app: sort
functions:
  - name: sort
    command: [dunlin, sample, sort] # reads its grant from $DUNLIN_TASK_MEMORY
    mode: exec
    memory: 256MiB # what a task asks for
    elastic:
      floor: 32MiB # it may start with this much, and spill the rest to disk
