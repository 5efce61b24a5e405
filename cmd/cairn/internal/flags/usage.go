package flags

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// HideBooleanValuesInUsage makes the help text of root and its subcommands list a boolean flag as --name instead of
// --name[=true|false]. The flag still accepts both forms.
func HideBooleanValuesInUsage(root *cobra.Command) {
	printUsage := root.UsageFunc()
	// The flags are changed when the usage is printed, because cobra adds --help and --version during execution.
	root.SetUsageFunc(func(cmd *cobra.Command) error {
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			if flag.Value.Type() == "bool" {
				flag.Value = valueWithoutIsBoolFlag{flag.Value}
			}
		})
		return printUsage(cmd)
	})
}

// valueWithoutIsBoolFlag exposes only the methods of pflag.Value. pflag prints [=true|false] only for a value that also
// has an IsBoolFlag method. Parsing is not affected, because a flag without a value takes Flag.NoOptDefVal.
type valueWithoutIsBoolFlag struct{ pflag.Value }
