package launch

import (
	"bufio"
	"context"
	"crypto/sha256"
	_ "embed" // for bootstrap
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/allsum-go/allsum/cmd/allsum/internal/launch/hostfile"
)

//go:embed bootstrap.sh
var bootstrap string

const (
	maxLoginNoise = 1 << 20     // printed by a remote shell's start-up files
	stepTimeout   = time.Minute // for a login, and for each piece of the copy
)

// sshOptions follow the user's own, which therefore win. Nothing may prompt,
// as many connections open at once and none has the terminal.
var sshOptions = []string{
	"-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=20", "-o", "ServerAliveInterval=5", "-o", "ServerAliveCountMax=6",
}

// A binary describes this program to a host that may have it already.
type binary struct {
	path     string
	sum      []byte
	size     int64
	platform string // as uname -sm prints it
}

func describeSelf() (binary, error) {
	path, err := os.Executable()
	if err != nil {
		return binary{}, err
	}
	f, err := os.Open(path)
	if err != nil {
		return binary{}, err
	}
	defer f.Close()
	hash := sha256.New()
	size, err := io.Copy(hash, f)
	var name unix.Utsname
	err = errors.Join(err, unix.Uname(&name))
	platform := unix.ByteSliceToString(name.Sysname[:]) + " " + unix.ByteSliceToString(name.Machine[:])
	return binary{path: path, sum: hash.Sum(nil), size: size, platform: platform}, err
}

// remoteCommand is the same for every job, so that no shell ever parses an
// argument, a variable or a host name.
func remoteCommand() string {
	var commands []string
	for line := range strings.Lines(bootstrap) {
		if !strings.HasPrefix(line, "#") {
			commands = append(commands, strings.TrimSpace(line))
		}
	}
	return "exec sh -c '" + strings.Join(commands, " ") + "'"
}

// An sshError is a failure of ssh itself, and not of what it ran.
type sshError struct{ error }

// startRemote starts an agent on another host, over one ssh connection.
func startRemote(ctx context.Context, host hostfile.Host, ssh []string, describe func() (binary, error)) (*agentConn, error) {
	self, err := describe()
	if err != nil {
		return nil, err
	}
	args := slices.Concat(ssh[1:], sshOptions, []string{"--", host.Name, remoteCommand()})
	a := &agentConn{host: host, remote: true, cmd: exec.Command(ssh[0], args...)}
	conn, err := a.open(ctx, func() (io.Reader, error) { return a.bootstrap(self) })
	const sshFailed = 255
	if err != nil && a.cmd.ProcessState != nil && a.cmd.ProcessState.ExitCode() == sshFailed {
		err = sshError{err}
	}
	return conn, err
}

// bootstrap is this side of bootstrap.sh. It returns the agent's output.
func (a *agentConn) bootstrap(self binary) (io.Reader, error) {
	path, _, _ := strings.Cut(self.path, "\n")
	if _, err := fmt.Fprintf(a.stdin, "%x %d %s\n%s\n", self.sum, self.size, self.platform, path); err != nil {
		return nil, err
	}
	_ = a.stdout.SetReadDeadline(time.Now().Add(stepTimeout))
	stream := bufio.NewReader(a.stdout)
	for noise := 0; noise < maxLoginNoise; {
		line, err := stream.ReadSlice('\n')
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded):
			return nil, fmt.Errorf("no shell answered within %v", stepTimeout)
		case err != nil && !errors.Is(err, bufio.ErrBufferFull):
			return nil, err
		case string(line) == "allsum-bootstrap ready\n":
			return stream, nil
		case string(line) == "allsum-bootstrap send\n":
			return stream, a.copyBinary(self)
		}
		noise += len(line)
	}
	return nil, fmt.Errorf("its login printed more than %d bytes", maxLoginNoise)
}

func (a *agentConn) copyBinary(self binary) error {
	f, err := os.Open(self.path)
	if err != nil {
		return err
	}
	defer f.Close()
	const piece = 256 << 10
	for left := self.size; left > 0; left -= piece {
		_ = a.stdin.SetWriteDeadline(time.Now().Add(stepTimeout))
		if _, err := io.CopyN(a.stdin, f, min(left, piece)); err != nil {
			return fmt.Errorf("copying allsum: %w", err)
		}
	}
	return errors.Join(a.stdin.SetWriteDeadline(time.Time{}), a.stdout.SetReadDeadline(time.Now().Add(stepTimeout)))
}

// forwardedEnv picks the variables that follow a job to its hosts: settings
// of the libraries that ranks communicate with. It adds a token if none is set.
func forwardedEnv(environ []string) []string {
	prefixes := []string{"ALLSUM_", "NCCL_", "RCCL_", "GLOO_", "TORCH_", "OMP_NUM_THREADS=", "PYTHON_EXEC="}
	env := []string{tokenVar + "=" + randomID()}
	for _, entry := range environ {
		if entry != tokenVar+"=" && slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(entry, p) }) {
			env = append(env, entry)
		}
	}
	return env
}
