// Package flags defines the command-line flags and shell completions that several commands share.
package flags

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

// positiveDuration is a pflag.Value that rejects zero and negative durations.
type positiveDuration time.Duration

func (d *positiveDuration) String() string { return time.Duration(*d).String() }
func (*positiveDuration) Type() string     { return "duration" }

func (d *positiveDuration) Set(text string) error {
	duration, err := time.ParseDuration(text)
	if err != nil || duration <= 0 {
		return errors.New("expected a positive duration such as 90s, 30m or 48h")
	}
	*d = positiveDuration(duration)
	return nil
}

// AddPositiveDuration adds a flag to cmd that accepts only a positive duration, and returns a pointer to its value.
func AddPositiveDuration(cmd *cobra.Command, name string, defaultValue time.Duration, usage string) *time.Duration {
	value := new(defaultValue)
	cmd.Flags().Var((*positiveDuration)(value), name, usage)
	return value
}

// AddOutputFormat adds --output to cmd, with formats[0] as the default. The returned function gives the selected
// format, or an error if it is not in formats.
func AddOutputFormat(cmd *cobra.Command, formats ...string) (getFormat func() (string, error)) {
	lastIndex := len(formats) - 1
	choices := strings.Join(formats[:lastIndex], ", ") + " or " + formats[lastIndex]
	format := cmd.Flags().StringP("output", "o", formats[0], "output `format`: "+choices)
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(formats, cobra.ShellCompDirectiveNoFileComp))
	return func() (string, error) {
		if !slices.Contains(formats, *format) {
			return "", fmt.Errorf("--output must be %s, not %q", choices, *format)
		}
		return *format, nil
	}
}

// CompleteDirectory is a cobra.CompletionFunc for an argument that names a directory.
func CompleteDirectory(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	return nil, cobra.ShellCompDirectiveFilterDirs
}
