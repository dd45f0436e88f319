package main

import "github.com/spf13/cobra"

func asyncCommands() []*cobra.Command { return nil }
