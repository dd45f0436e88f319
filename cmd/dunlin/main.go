// Command dunlin is a peer-to-peer load balancer and runtime for functions.
package main

import (
	"os"

	"github.com/dunlin-faas/dunlin/internal/cli"
	"github.com/dunlin-faas/dunlin/internal/sys/buildinfo"
)

// version is set by the Makefile and by deploy/dist.sh.
var version = "dev"

func main() {
	buildinfo.Version = version
	os.Exit(cli.Main())
}
