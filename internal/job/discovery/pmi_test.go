package discovery

import (
	"errors"
	"os"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/job/env"
)

// underPMI returns rank 1's Finder under a launcher at that descriptor.
func underPMI(t *testing.T, fd int) *Finder {
	t.Helper()
	vars := map[string]string{"PMI_RANK": "1", "PMI_SIZE": "2", "PMI_FD": strconv.Itoa(fd)}
	job, err := env.Read(func(name string) string { return vars[name] })
	if err != nil {
		t.Fatal(err)
	}
	f, err := New(job, nil)
	if err != nil {
		t.Fatal(err)
	}
	return f
}

// answering returns a socket from which the replies can be read, and then nothing.
func answering(t *testing.T, replies string) int {
	t.Helper()
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		unix.Close(fds[0])
		unix.Close(fds[1])
	})
	if _, err := unix.Write(fds[1], []byte(replies)); err != nil {
		t.Fatal(err)
	}
	if err := unix.Shutdown(fds[1], unix.SHUT_WR); err != nil {
		t.Fatal(err)
	}
	return fds[0]
}

const initialized = "cmd=response_to_init rc=0\n"

func TestPMIIsAskedOnce(t *testing.T) {
	f := underPMI(t, answering(t, initialized+"cmd=lookup_result rc=1 msg=service_not_found\ncmd=lookup_result port=127.0.0.1:7\n"))
	for range 2 {
		if addr, failure := f.Find(t.Context(), ""); addr != "127.0.0.1:7" || failure != nil {
			t.Errorf("got %q, %v", addr, failure)
		}
	}
}

func TestUnusablePMIAsksForMasterAddr(t *testing.T) {
	own, err := os.Open(os.DevNull)
	if err != nil {
		t.Fatal(err)
	}
	defer own.Close()
	for phrase, fd := range map[string]int{
		"was closed":             int(own.Fd()),
		"only the first program": answering(t, ""),
		`"cmd=response rc=-1"`:   answering(t, "cmd=response rc=-1\n"),
		`"a/b"`:                  answering(t, initialized+"cmd=lookup_result port=a/b\n"),
	} {
		_, failure := underPMI(t, fd).Find(t.Context(), "")
		if failure == nil || !errors.Is(failure, coll.ErrConfig) || !strings.Contains(failure.Text, phrase) || !strings.Contains(failure.Text, "-genv MASTER_ADDR") {
			t.Errorf("got %v, want %s", failure, phrase)
		}
	}
}

func FuzzPMIReply(f *testing.F) {
	f.Add("cmd=lookup_result port=10.77.0.1:20000,[fd00::1]:20000 rc=0")
	f.Fuzz(func(t *testing.T, line string) {
		addrs, err := parseAddrs(pmiReply(line).get("port"))
		if err == nil && len(addrs) == 0 {
			t.Errorf("%q gives no address, and no error", line)
		}
	})
}
