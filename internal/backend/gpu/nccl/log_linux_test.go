package nccl

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

const (
	bannerLine  = info + "NCCL version 2.28.9+cuda13.0\n"
	socketLine  = info + "Channel 00/0 : 1[0] -> 0[0] [send] via NET/Socket/0\n"
	warningLine = "node1:4242:4250 [0] net.cc:1 NCCL WARN no route\n"
)

// startLog returns a log, and the file that NCCL would open under its settings.
func startLog(t *testing.T, level, pattern string) (*log, *os.File) {
	t.Helper()
	l := new(log)
	path, redirected := l.start(level, "", pattern)["NCCL_DEBUG_FILE"]
	if !redirected {
		path = expandPath(pattern)
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o666)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { file.Close() })
	return l, file
}

func TestLogGivesUsersWhatTheyAskedFor(t *testing.T) {
	const all = bannerLine + socketLine + warningLine
	for _, test := range []struct{ level, pattern, wantStdout, wantFile string }{
		{"", "", "", ""},
		{"", "log.%p", "", ""},
		{"VERSION", "", bannerLine, ""},
		{"warn", "", bannerLine + warningLine, ""},
		{"WARN", "log.%p", "", bannerLine + warningLine},
		{"INFO", "", all, ""},
		{"INFO", "log.%p", "", all},
	} {
		t.Run(test.level+" "+test.pattern, func(t *testing.T) {
			t.Chdir(t.TempDir())
			stdout, err := os.Create("stdout")
			if err != nil {
				t.Fatal(err)
			}
			defer stdout.Close()
			original := os.Stdout
			os.Stdout = stdout
			l, nccl := startLog(t, test.level, test.pattern)
			os.Stdout = original

			fmt.Fprint(nccl, all)
			if got := l.connections(); !maps.Equal(got, map[string]int{"nccl/socket": 1}) {
				t.Errorf("connections = %v", got)
			}
			if got := l.takeWarnings(); !slices.Equal(got, []string{"no route"}) {
				t.Errorf("warnings = %q", got)
			}
			for path, want := range map[string]string{"stdout": test.wantStdout, fmt.Sprint("log.", os.Getpid()): test.wantFile} {
				if got, _ := os.ReadFile(path); string(got) != want {
					t.Errorf("%s holds %q, want %q", filepath.Base(path), got, want)
				}
			}
		})
	}
}

func TestLogWaitsForWholeLines(t *testing.T) {
	l, nccl := startLog(t, "", "")
	cut := strings.Index(socketLine, "ket/0")
	fmt.Fprint(nccl, strings.Repeat("x", 3*maxLine), "\n", socketLine[:cut])
	l.read()
	fmt.Fprint(nccl, socketLine[cut:])
	if got := l.connections(); !maps.Equal(got, map[string]int{"nccl/socket": 1}) {
		t.Errorf("connections = %v", got)
	}
}

func TestWarningKeepsItsFurtherLines(t *testing.T) {
	l, nccl := startLog(t, "", "")
	const warning = "\n" + warningLine + "This is usually\ncaused by that.\n"
	fmt.Fprint(nccl, warning, warning, socketLine, "HIP version : 6.3\n")
	if got := l.takeWarnings(); !slices.Equal(got, []string{"no route This is usually caused by that."}) {
		t.Errorf("warnings = %q", got)
	}
}

func TestRetryIsNotedUntilNCCLGetsPastIt(t *testing.T) {
	l, nccl := startLog(t, "", "")
	fmt.Fprint(nccl, info, "Call to ibv_modify_qp failed with 110, retrying 1/35 after 100 msec of sleep\n")
	if got := l.currentNotes().Error; !strings.HasPrefix(got, "Call to ibv_modify_qp failed with 110, and") {
		t.Errorf("the error is %q", got)
	}
	l.forgetFailures()
	if got := l.currentNotes().Error; got != "" {
		t.Errorf("the error is still %q", got)
	}
}

func TestUsersSubsystemsGainInit(t *testing.T) {
	for own, want := range map[string]string{"": "", "GRAPH": "GRAPH,INIT", "^init,COLL": "^COLL", "^INIT": "^"} {
		if got := new(log).start("INFO", own, filepath.Join(t.TempDir(), "log"))["NCCL_DEBUG_SUBSYS"]; got != want {
			t.Errorf("%q becomes %q, want %q", own, got, want)
		}
	}
}

func TestLogStaysSmall(t *testing.T) {
	l, nccl := startLog(t, "", "")
	for i := range 20_000 {
		fmt.Fprintf(nccl, "%s %d\n", strings.TrimSpace(warningLine), i)
	}
	if got := l.takeWarnings(); !slices.Equal(got, []string{"no route 0", "no route 1", "no route 2", "no route 19997", "no route 19998", "no route 19999"}) {
		t.Errorf("warnings = %q", got)
	}
	stat, err := nccl.Stat()
	if err != nil {
		t.Fatal(err)
	}
	if held := stat.Sys().(*syscall.Stat_t).Blocks * 512; held > int64(os.Getpagesize()) {
		t.Errorf("%d of %d bytes are still held after reading", held, stat.Size())
	}
}
