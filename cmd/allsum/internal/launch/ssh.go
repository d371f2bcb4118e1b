package launch

import (
	"bufio"
	"cmp"
	"crypto/sha256"
	_ "embed" // for bootstrap
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/allsum-go/allsum/cmd/allsum/internal/launch/hostfile"
	"github.com/allsum-go/allsum/cmd/allsum/internal/subproc"
)

//go:embed bootstrap.sh
var bootstrap string

const (
	maxLoginOutput = 1 << 20     // bytes that a remote shell's start-up files may print
	stepTimeout    = time.Minute // for each piece of the copy, and for the start of the agent
)

// sshOptions come after the user's own, and ssh takes the first value of an option.
// Nothing may prompt, as many connections open at once and none has the terminal.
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

// sshCommand returns the user's ssh command, with the host's port if it has one.
func sshCommand(ssh []string, host hostfile.Host) []string {
	if host.Port == 0 {
		return ssh
	}
	// ssh takes the first port that it is given. It may follow a program such as sshpass.
	at := slices.IndexFunc(ssh, func(word string) bool { return filepath.Base(word) == "ssh" }) + 1
	return slices.Insert(slices.Clone(ssh), cmp.Or(at, len(ssh)), "-p", strconv.Itoa(host.Port))
}

// overSSH returns the way to an agent on another host, over one ssh connection.
func (b binary) overSSH(job Job, host hostfile.Host) *subproc.Remote {
	argv := slices.Concat(sshCommand(job.SSH, host), sshOptions, []string{"--", host.Name, remoteCommand()})
	login := func(stdin, stdout *os.File) (io.Reader, error) { return b.login(stdin, stdout, job.LoginTimeout) }
	return &subproc.Remote{Command: exec.Command(argv[0], argv[1:]...), Login: login}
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

// login is this side of bootstrap.sh. It returns the stream of the agent's events.
func (b binary) login(stdin, stdout *os.File, timeout time.Duration) (io.Reader, error) {
	path, _, _ := strings.Cut(b.path, "\n")
	if _, err := fmt.Fprintf(stdin, "%x %d %s\n%s\n", b.sum, b.size, b.platform, path); err != nil {
		return nil, err
	}
	stream := bufio.NewReader(stdout)
	_ = stdout.SetReadDeadline(time.Now().Add(timeout))
	needsCopy, err := awaitBootstrap(stream)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return nil, sshError{fmt.Errorf("no shell answered over ssh within %v", timeout)}
	}
	if err == nil && needsCopy {
		err = b.copyTo(stdin)
	}
	if err != nil {
		return nil, err
	}
	_ = stdout.SetReadDeadline(time.Now().Add(stepTimeout))
	first, err := stream.Peek(1)
	if err != nil {
		return nil, err
	}
	if first[0] != '{' { // protocol 1 was not JSON
		return nil, fmt.Errorf("its allsum speaks another launch protocol, and this one %d", protocol)
	}
	return stream, stdout.SetReadDeadline(time.Time{})
}

// awaitBootstrap skips what a login prints, up to the line of bootstrap.sh.
func awaitBootstrap(stream *bufio.Reader) (needsCopy bool, err error) {
	for skipped := 0; skipped < maxLoginOutput; {
		line, err := stream.ReadSlice('\n')
		switch {
		case err != nil && !errors.Is(err, bufio.ErrBufferFull):
			return false, err
		case string(line) == "allsum-bootstrap ready\n":
			return false, nil
		case string(line) == "allsum-bootstrap send\n":
			return true, nil
		}
		skipped += len(line)
	}
	return false, fmt.Errorf("its login printed more than %d bytes", maxLoginOutput)
}

func (b binary) copyTo(stdin *os.File) error {
	f, err := os.Open(b.path)
	if err != nil {
		return err
	}
	defer f.Close()
	const piece = 256 << 10
	for left := b.size; left > 0; left -= piece {
		_ = stdin.SetWriteDeadline(time.Now().Add(stepTimeout))
		if _, err := io.CopyN(stdin, f, min(left, piece)); err != nil {
			return fmt.Errorf("copying allsum: %w", err)
		}
	}
	return stdin.SetWriteDeadline(time.Time{})
}
