package docker

import (
	"context"
	"io"
	"time"

	"github.com/moby/moby/client"
)

const stopSeconds = 5

// passOnTerm sends SIGTERM to what shells have started, and waits for that to end.
// Docker signals only a container's first process, which a shell does not pass on.
// The shells in between are spared, since npm would end with one, and the container
// with npm. A first process that is a shell has its signal here, and only here.
const passOnTerm = `
is_shell() { [ "/proc/$1/exe" -ef /bin/sh ] || [ "/proc/$1/exe" -ef /bin/bash ]; }
under= shells=' '
for dir in /proc/[0-9]*; do
	read -r stat <"$dir/stat" || continue
	set -- ${stat##*) }
	if is_shell "$2"; then under="$under ${dir#/proc/}" shells="$shells$2 "; fi
done
asked=
[ "$under" ] && is_shell 1 && kill 1 && asked=1
for id in $under; do
	case $shells in *" $id "*) ;; *) kill "$id" && asked="$asked $id" ;; esac
done
for id in $asked; do
	while [ -e "/proc/$id/exe" ]; do sleep 0.05; done
done`

// stop gives each of a running container's processes its grace. The forced removal
// that follows makes up for any failure.
func (r *run) stop(ctx context.Context) {
	api := r.engine.api()
	grace, cancel := context.WithTimeout(ctx, stopSeconds*time.Second)
	defer cancel()
	// An image without a shell refuses at once, and needs none of this.
	if exec, err := api.ExecCreate(grace, r.id, client.ExecCreateOptions{Cmd: []string{"/bin/sh", "-c", passOnTerm}, AttachStdout: true}); err == nil {
		if stream, err := api.ExecAttach(grace, exec.ID, client.ExecAttachOptions{}); err == nil {
			context.AfterFunc(grace, stream.Close)
			_, _ = io.Copy(io.Discard, stream.Reader)
		}
	}
	_, _ = api.ContainerStop(ctx, r.id, client.ContainerStopOptions{Timeout: new(stopSeconds)})
}
