package rendezvous_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/internal"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/testenv/jobtest"
	"github.com/allsum-go/allsum/internal/testenv/need"
)

// joinEditedBuild builds another program on an allsum whose table of algorithms is
// edited, and runs it as rank 1. It returns the error of this process, which is rank 0.
func joinEditedBuild(t *testing.T, old, edited string) error {
	dir, source := t.TempDir(), need.SourceFile(t, "internal/backend/cpu/schedule/choose.go")
	text, err := os.ReadFile(source)
	if err != nil || !bytes.Contains(text, []byte(old)) {
		t.Fatalf("%s lacks %q (%v)", source, old, err)
	}
	copied, overlay, program := filepath.Join(dir, "choose.go"), filepath.Join(dir, "overlay"), filepath.Join(dir, "sum")
	replace, _ := json.Marshal(map[string]map[string]string{"Replace": {source: copied}})
	text = bytes.ReplaceAll(text, []byte(old), []byte(edited))
	if err := cmp.Or(os.WriteFile(copied, text, 0o600), os.WriteFile(overlay, replace, 0o600)); err != nil {
		t.Fatal(err)
	}
	if out, err := exec.Command("go", "build", "-overlay", overlay, "-o", program, need.SourceFile(t, "bench/launch/jobs/sum")).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}

	addr := jobtest.FreeAddr(t)
	host, port, _ := net.SplitHostPort(addr)
	other := exec.CommandContext(t.Context(), program)
	other.Env = []string{"RANK=1", "WORLD_SIZE=2", "MASTER_ADDR=" + host, "MASTER_PORT=" + port}
	if err := other.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = other.Wait() })
	g, err := allsum.Join(t.Context(), allsum.Config{Size: 2, Addr: addr})
	_ = g.Close() // the other program makes calls that this one does not
	return err
}

func TestBuildWithAnotherSegmentSizeIsRefused(t *testing.T) {
	t.Parallel()
	err := joinEditedBuild(t, "128 * kib", "64 * kib")
	wantFault(t, err, fault.VersionMismatch)
	if text := fmt.Sprint(err); strings.Count(text, "protocol version") != 2 || !strings.Contains(text, fmt.Sprint(internal.ProtocolVersion())) {
		t.Errorf("both versions are not in: %s", text)
	}
}

func TestAnotherProgramWithAnotherCommentJoins(t *testing.T) {
	t.Parallel()
	if err := joinEditedBuild(t, "package schedule", "// A comment.\n\npackage schedule"); err != nil {
		t.Error(err)
	}
}
