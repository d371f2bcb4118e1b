package rdmalab

import (
	"cmp"
	"debug/elf"
	_ "embed"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/allsum-go/allsum/internal/testenv/need"
)

//go:embed guest-init.sh
var initScript []byte

// An image holds the paths of the files that a guest boots from.
type image struct{ kernel, initramfs string }

// newImage packs BusyBox, the kernel's modules and guest-init.sh into an initramfs.
func newImage(t testing.TB) image {
	t.Helper()
	kernelDir := need.Prefix(t, "kernel", "vmlinuz")
	busybox := need.Program(t, "busybox")
	if !isStatic(busybox) {
		need.Missing(t, "a statically linked busybox")
	}
	const pack = `cp "$0" busybox && cp -r "$1/modules" . && "$0" find init busybox modules | "$0" cpio -o -H newc >initramfs`
	cmd := exec.Command(busybox, "sh", "-c", pack, busybox, kernelDir)
	cmd.Dir = t.TempDir()
	writeErr := os.WriteFile(filepath.Join(cmd.Dir, "init"), initScript, 0o755)
	out, packErr := cmd.CombinedOutput()
	if err := cmp.Or(writeErr, packErr); err != nil {
		t.Fatalf("rdmalab: making the initramfs: %v: %s", err, out)
	}
	return image{kernel: filepath.Join(kernelDir, "vmlinuz"), initramfs: filepath.Join(cmd.Dir, "initramfs")}
}

func isStatic(program string) bool {
	f, err := elf.Open(program)
	if err != nil {
		return false
	}
	defer f.Close()
	return f.Section(".interp") == nil
}
