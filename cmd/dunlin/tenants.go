package main

import "github.com/spf13/cobra"

func tenantCommands() []*cobra.Command { return nil }
