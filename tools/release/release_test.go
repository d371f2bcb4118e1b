package main

import (
	"debug/elf"
	"debug/macho"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/internal/testenv/need"
	"github.com/allsum-go/allsum/tools/internal/build"
)

// A releaseDir is the directory of a whole release.
type releaseDir string

func (b releaseDir) path(target, format string) string {
	return filepath.Join(string(b), "allsum-"+tag[1:]+"-"+target+"."+format)
}

// unpack returns a prefix into which an archive is installed, as the manual says.
func (b releaseDir) unpack(t *testing.T, target string) string {
	t.Helper()
	prefix := publicDir(t)
	runIn(t, prefix, need.Program(t, "tar"), "-xzf", b.path(target, "tar.gz"), "--strip-components=1")
	return prefix
}

// buildRelease gives the arguments to go run.
func buildRelease(t *testing.T, repository string, args ...string) releaseDir {
	t.Helper()
	output(t, command(t, repository, []string{"GOPROXY=off"}, append([]string{"go", "run", "-C", "tools"}, args...)...))
	return releaseDir(filepath.Join(repository, "build/release"))
}

const native = "linux-" + runtime.GOARCH

func TestRelease(t *testing.T) {
	if runtime.GOOS != "linux" {
		need.Missing(t, "Linux")
	}
	repository := snapshot(t)
	useOldGlibc(t)
	b := buildRelease(t, repository, "./release")
	t.Run("checksums", b.checksums)
	t.Run("archives", b.archives)
	t.Run("deb", b.deb)
	t.Run("rpm", b.rpm)
	t.Run("wheels", b.wheels)
	t.Run("man pages", b.manPages)
	t.Run("completion", b.completion)
	t.Run("arm64", b.emulated)
	t.Run("the same bytes from another clone", func(t *testing.T) {
		clone := t.TempDir()
		runIn(t, clone, "git", "clone", "-q", "--depth=1", "file://"+repository, ".")
		buildRelease(t, clone, "./release", "-only", native+"-static") // which the next must replace
		again := buildRelease(t, clone, "-exec=env TZ=Asia/Tokyo GOAMD64=v2 GOFLAGS=-tags=purego", "./release", "-only", native)
		contains(t, runIn(t, string(b), "cat", sumsFile), runIn(t, string(again), "cat", sumsFile))
		if names, _ := os.ReadDir(string(again)); len(names) != 5 {
			t.Errorf("got %v", names)
		}
	})
}

func (b releaseDir) checksums(t *testing.T) {
	names, _ := os.ReadDir(string(b))
	if checked := runIn(t, string(b), need.Program(t, "sha256sum"), "--check", "--strict", sumsFile); len(names) != 12 || strings.Count(checked, "\n") != 11 {
		t.Errorf("of %v, it checked:\n%s", names, checked)
	}
}

func (b releaseDir) archives(t *testing.T) {
	for arch, want := range map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64} {
		for _, to := range []build.Target{{OS: "linux", Arch: arch}, {OS: "linux", Arch: arch, Static: true}} {
			program := b.unpack(t, to.String()) + "/bin/allsum"
			if machine, static := inspect(t, program); machine != want || static != to.Static {
				t.Errorf("%v is for %v, and static is %v", to, machine, static)
			}
			if arch == runtime.GOARCH {
				works(t, program, to.Static)
			}
		}
	}
	prefix := b.unpack(t, "darwin-arm64")
	mac, err := macho.Open(prefix + "/bin/allsum")
	must(t, err)
	defer mac.Close()
	if mac.Cpu != macho.CpuArm64 {
		t.Errorf("the macOS build is for %v", mac.Cpu)
	}
	contains(t, runIn(t, prefix, "cat", "share/doc/allsum/copyright"), "The allsum authors", "spf13/cobra", "ebitengine/purego",
		"golang.org/x/text", "The Go Authors")
}

// installed checks what a package has put under a root.
func installed(t *testing.T, root, zsh string) {
	t.Helper()
	works(t, root+"/usr/bin/allsum", false)
	output(t, asUser(t, need.Program(t, "cat"), root+"/usr/share/man/man1/allsum-check.1.gz", root+"/usr/share/bash-completion/completions/allsum",
		root+"/usr/share/fish/vendor_completions.d/allsum.fish", root+"/usr/share/zsh/"+zsh+"/_allsum"))
}

func removed(t *testing.T, root string) {
	t.Helper()
	if left := runIn(t, root, "find", ".", "-path", "./usr/*", "-type", "f"); left != "" {
		t.Errorf("removing it left:\n%s", left)
	}
}

func (b releaseDir) deb(t *testing.T) {
	root := publicDir(t)
	dpkg := func(args ...string) string {
		env := []string{"PATH=" + os.Getenv("PATH") + ":/usr/sbin:/sbin"}
		flags := []string{need.Program(t, "dpkg"), "--root=" + root, "--log=" + root + "/log", "--force-not-root", "--ignore-depends=libc6"}
		return output(t, command(t, root, env, append(flags, args...)...))
	}
	must(t, os.MkdirAll(root+"/var/lib/dpkg", 0o755))
	dpkg("--install", b.path(native, "deb"))
	contains(t, dpkg("--status", "allsum"), "install ok installed", "Version: 0.1.0~rc.1\n", "Depends: libc6\n")
	installed(t, root, "vendor-completions")
	dpkg("--purge", "allsum")
	removed(t, root)
	contains(t, dpkg("--field", b.path("linux-arm64", "deb"), "Architecture"), "arm64")
}

func (b releaseDir) rpm(t *testing.T) {
	root := publicDir(t)
	rpm := func(args ...string) string {
		return runIn(t, root, append([]string{need.Program(t, "rpm"), "--dbpath", root + "/db"}, args...)...)
	}
	contains(t, rpm("--checksig", b.path(native, "rpm")), "digests OK")
	contains(t, rpm("-qp", "--requires", b.path(native, "rpm")), "glibc")
	contains(t, rpm("-qp", b.path("linux-arm64", "rpm")), "allsum-0.1.0~rc.1-1.aarch64")
	// Unlike --root, this needs no privilege.
	rpm("--install", "--nodeps", "--noplugins", "--badreloc", "--relocate", "/usr="+root+"/usr", b.path(native, "rpm"))
	rpm("--verify", "--nodeps", "--nouser", "--nogroup", "allsum")
	installed(t, root, "site-functions")
	rpm("--erase", "--noplugins", "allsum")
	removed(t, root)
}

func (b releaseDir) manPages(t *testing.T) {
	mandoc, prefix := need.Program(t, "mandoc"), b.unpack(t, native)
	pages, _ := filepath.Glob(prefix + "/share/man/man1/*")
	if len(pages) < 8 {
		t.Errorf("got only %q", pages)
	}
	for _, page := range pages {
		runIn(t, prefix, mandoc, "-T", "lint", "-W", "warning", page)
		text := regexp.MustCompile(".\b").ReplaceAllString(runIn(t, prefix, mandoc, "-T", "ascii", "-O", "width=900", page), "")
		words := strings.Split(strings.TrimSuffix(filepath.Base(page), ".1.gz"), "-")
		for line := range strings.Lines(runIn(t, prefix, slices.Concat([]string{prefix + "/bin/allsum"}, words[1:], []string{"--help"})...)) {
			if !heading.MatchString(line) && !strings.HasPrefix(line, `Use "`) {
				contains(t, strings.Join(strings.Fields(text), " "), strings.Join(strings.Fields(line), " "))
			}
		}
	}
}

func (b releaseDir) completion(t *testing.T) {
	const library = "/usr/share/bash-completion/bash_completion"
	if _, err := os.Stat(library); err != nil {
		need.Missing(t, "bash-completion")
	}
	prefix := b.unpack(t, native)
	const script = `. ` + library + `; . share/bash-completion/completions/allsum
		COMP_LINE=$0 COMP_POINT=${#0} COMP_WORDS=($0); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
		__start_allsum; echo "${COMPREPLY[@]}"`
	for typed, want := range map[string]string{"allsum doc": "doctor", "allsum check --require-h": "--require-hosts", "allsum bench all_r": "all_reduce"} {
		contains(t, output(t, command(t, prefix, []string{"PATH=" + prefix + "/bin:" + os.Getenv("PATH")}, "bash", "-c", script, typed)), want)
	}
}

// The ranks are started by hand, since an emulated program cannot start itself.
func (b releaseDir) emulated(t *testing.T) {
	const glibc = "/usr/aarch64-linux-gnu"
	qemu := need.Program(t, "qemu-aarch64")
	if _, err := os.Stat(glibc + "/lib/libc.so.6"); err != nil {
		need.Missing(t, "glibc for arm64 in %s", glibc)
	}
	free, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	must(t, free.Close())
	rank := func(n int, target string) []string {
		return []string{qemu, "-L", glibc, b.unpack(t, target) + "/bin/allsum", "check", "--json", "--backend=cpu", "--tensor-elements=1000",
			"--timeout-seconds=600", fmt.Sprint("--rank=", n), "--master-addr=" + free.Addr().String()}
	}
	second := asUser(t, rank(1, "linux-arm64-static")...)
	must(t, second.Start())
	report := output(t, asUser(t, rank(0, "linux-arm64")...))
	must(t, second.Wait())
	passed(t, report)
	contains(t, report, `"cpu_kernels":["neon"]`)
}
