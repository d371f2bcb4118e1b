package main

import (
	"bytes"
	"strings"
	"testing"
)

// invoke runs a command line in this process.
func invoke(t *testing.T, args ...string) (code int, output string) {
	var out bytes.Buffer
	root := newRootCommand()
	root.SetArgs(args)
	root.SetOut(&out)
	root.SetErr(&out)
	return execute(t.Context(), root), out.String()
}

func TestCommandsRefuseAlike(t *testing.T) {
	for line, quoted := range map[string]string{
		"chek":                        `"chek"`,
		"help chek":                   `"chek"`,
		"completion csh":              `"csh"`,
		"check --timeout-seconds 0":   `--timeout-seconds "0"`,
		"doctor --timeout-seconds 0":  `--timeout-seconds "0"`,
		"status --timeout-seconds 0":  `--timeout-seconds "0"`,
		"version --timeout-seconds 0": `--timeout-seconds "0"`,
		"status --interval-seconds 1": "needs --watch",
	} {
		if code, output := invoke(t, strings.Fields(line)...); code != exitUsage || !strings.Contains(output, quoted) {
			t.Errorf("%s: exit %d, %q; want %d and %s", line, code, output, exitUsage, quoted)
		}
	}
}

func TestEveryHelpHasExitCodes(t *testing.T) {
	for _, cmd := range commands() {
		if code, output := invoke(t, "help", cmd.Name()); code != 0 || !strings.Contains(output, "Exit codes: 0 ") {
			t.Errorf("help %s: exit %d:\n%s", cmd.Name(), code, output)
		}
	}
}

func TestCompletionDescribesAFlagPlainly(t *testing.T) {
	const want = "--require-hosts\tfail unless the job has at least this number of hosts\n"
	if _, output := invoke(t, "__complete", "check", "--require-h"); !strings.HasPrefix(output, want) {
		t.Errorf("got %q", output)
	}
}
