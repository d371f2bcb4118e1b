package hook

import (
	"bytes"
	"context"
	"embed"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/allsum-go/allsum/internal/wire"
)

//go:embed python/*.py python/_allsum_hook/*.py
var python embed.FS

// Install writes the hook to a temporary directory, for ranks of that command line. If it
// cannot, a Reply says so, once a rank turns out to use torch.distributed.
func (n *Node) Install(program string, args []string) {
	if runtime.GOOS != "linux" {
		return
	}
	n.whyUnhooked = "Python did not load allsum's hook. It needs Python 3.9 or later, without -E, -I or -S, " +
		"not started by another Python such as mp.spawn, and with the PYTHONPATH that allsum run has extended"
	pathIsEmpty, shell := os.Getenv("PYTHONPATH") == "", shellCode(program, args)
	if pathIsEmpty && setsDefault.MatchString(shell) {
		n.whyUnhooked = "its shell script gives PYTHONPATH a default, which allsum's hook would replace. Set PYTHONPATH before allsum run"
		return
	}
	if err := n.listen(pathIsEmpty && !strings.Contains(shell, "PYTHONPATH:+")); err != nil {
		n.whyUnhooked = fmt.Sprintf("allsum's hook needs a temporary directory: %v", err)
	}
}

// setsDefault matches shell code that sets PYTHONPATH only if it is empty.
var setsDefault = regexp.MustCompile(`\$\{PYTHONPATH:?[-=]("[^"]|[^}"])|-z +"?\$\{?PYTHONPATH`)

// shellCode returns what a shell may run for a command line: the arguments, and the start
// of the files that the program and its first argument name.
func shellCode(program string, args []string) string {
	code := slices.Clone(args)
	for _, path := range append([]string{program}, args[:min(len(args), 1)]...) {
		if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || filepath.Ext(path) == ".py" {
			continue
		}
		if file, err := os.Open(path); err == nil {
			start, _ := io.ReadAll(io.LimitReader(file, 64<<10))
			file.Close()
			if !bytes.Contains(start, []byte{0}) {
				code = append(code, string(start))
			}
		}
	}
	return strings.Join(code, "\n")
}

// listen writes the hook, and waits for ranks to connect. See sitecustomize.py for emptyEntry.
func (n *Node) listen(emptyEntry bool) error {
	temporary, err := filepath.Abs(os.TempDir())
	if err != nil {
		return err
	}
	if strings.ContainsRune(temporary, os.PathListSeparator) {
		return fmt.Errorf("PYTHONPATH cannot name a directory in %q", temporary)
	}
	if n.dir, err = os.MkdirTemp(temporary, "allsum-hook-"); err != nil {
		return err
	}
	files, _ := fs.Sub(python, "python")
	if err := os.CopyFS(n.dir, files); err != nil {
		return err
	}
	if emptyEntry {
		if err := os.WriteFile(filepath.Join(n.dir, "stands-for-an-empty-entry"), nil, 0o600); err != nil {
			return err
		}
	}
	if n.dirFile, err = os.Open(n.dir); err != nil {
		return err
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: n.socketPath("agent")})
	if err != nil {
		return err
	}
	n.server = wire.Serve(listener, n.accept)
	return nil
}

// socketPath names a socket in the hook's directory, whose own path may be too long for that.
func (n *Node) socketPath(name string) string {
	return fmt.Sprintf("/proc/self/fd/%d/%s", n.dirFile.Fd(), name)
}

func (n *Node) accept(ctx context.Context, conn net.Conn, keep func() bool) {
	keep() // only this user can reach the socket
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	p, err := acceptProcess(conn.(*net.UnixConn))
	if err != nil {
		conn.Close()
		return
	}
	p.server = n.socketPath(fmt.Sprint("recorder-", p.pid))
	n.mu.Lock()
	defer n.mu.Unlock()
	n.connected = append(n.connected, p)
	n.used = true
}

// Variables returns what the ranks need in their environment.
func (n *Node) Variables() map[string]string {
	if n.server == nil {
		return nil
	}
	path := n.dir
	if own := os.Getenv("PYTHONPATH"); own != "" {
		path += string(os.PathListSeparator) + own
	}
	return map[string]string{"PYTHONPATH": path}
}
