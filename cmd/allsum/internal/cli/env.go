package cli

import (
	"os"
	"strings"

	"github.com/spf13/pflag"
)

// AddEnv defines --env, with a short form unless that is empty.
func AddEnv(flags *pflag.FlagSet, short string) {
	flags.StringArrayP("env", short, nil, "give the ranks `NAME=value`, or NAME as it is here; can be repeated")
}

// Env reads --env, and returns each variable as NAME=value.
func (r *Reader) Env() (env []string) {
	for _, entry := range r.Flags.Lookup("env").Value.(pflag.SliceValue).GetSlice() {
		name, value, ok := strings.Cut(entry, "=")
		if !ok {
			value, ok = os.LookupEnv(name)
		}
		if !ok || name == "" {
			r.Reject(Setting{"--env", entry}, "want NAME=value, or the name of a variable that is set")
		}
		env = append(env, name+"="+value)
	}
	return env
}
