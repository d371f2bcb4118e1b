package e2e

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/testenv/gputest"
	"github.com/allsum-go/allsum/internal/testenv/need"
	"github.com/allsum-go/allsum/internal/testenv/netns"
)

// A cluster is a login host a, and hosts b and c with an sshd each. The login
// host's ssh also knows b as "alias".
type cluster struct {
	login, b, c *netns.Host
	ssh         string   // the variable that points allsum at the test's ssh configuration
	tmp         string   // $TMPDIR on b and c
	sshd        []string // its command, without an address
	bashrc      string   // which prints a greeting at every login
}

func newCluster(t *testing.T) cluster {
	t.Helper()
	c, hosts := newSSHConfig(t), netns.New(t, 3).Hosts
	c.login, c.b, c.c = hosts[0], hosts[1], hosts[2]
	for _, h := range hosts[1:] {
		c.serve(t, h, h.IP)
	}
	return c
}

// newSSHConfig returns a cluster without hosts.
func newSSHConfig(t *testing.T) cluster {
	t.Helper()
	sshd, keygen := need.Program(t, "sshd"), need.Program(t, "ssh-keygen")
	if os.Geteuid() != 0 {
		need.Missing(t, "root, for sshd to separate its privileges")
	}
	dir := t.TempDir()
	c := cluster{tmp: t.TempDir()}
	key := filepath.Join(dir, "key")
	start(t, nil, keygen, "-q", "-t", "ed25519", "-N", "", "-f", key).exits(0)
	public, err := os.ReadFile(key + ".pub")
	if err != nil {
		t.Fatal(err)
	}
	write(t, dir+"/known", "* "+string(public))
	c.bashrc = write(t, dir+"/.bashrc", "echo Welcome; printf 'no newline'")
	c.ssh = "ALLSUM_SSH=ssh -F " + write(t, dir+"/config", fmt.Sprintf(
		"IdentityFile %s\nIdentityAgent none\nUserKnownHostsFile %s/known\nHost alias\nHostName b\n", key, dir))
	config := write(t, dir+"/sshd_config", fmt.Sprintf(
		"HostKey %s\nAuthorizedKeysFile %[1]s.pub\nStrictModes no\nPidFile none\nSetEnv HOME=%s TMPDIR=%s\n", key, dir, c.tmp))
	c.sshd = []string{sshd, "-D", "-e", "-f", config}
	return c
}

// serve starts an sshd at an address, which may have a port.
func (c cluster) serve(t *testing.T, h *netns.Host, addr string, options ...string) *process {
	t.Helper()
	h.Run("mkdir", "-p", "/run/sshd")
	sshd := start(t, h, slices.Concat(c.sshd, []string{"-o", "ListenAddress=" + addr}, options)...)
	sshd.says("listening")
	return sshd
}

// hideBinary takes the allsum binary away from a host.
func hideBinary(h *netns.Host) { h.Run("mount", "-t", "tmpfs", "none", filepath.Dir(allsum)) }

func TestHostsGetTheBinaryIfTheyNeedIt(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	agents := func(want ...string) {
		t.Helper()
		const script = `case $(readlink /proc/$PPID/exe) in */allsum-copy-*) echo $(hostname) copy;; *) echo $(hostname) own;; esac`
		run(t, c.login, "--hosts b,c", script, c.ssh).exits(0).prints(want...)
		awaitEmpty(t, c.tmp)
	}
	agents("b own", "c own")
	hideBinary(c.b)
	agents("b copy", "c own")
	hideBinary(c.c)
	c.c.Run("cp", need.Program(t, "false"), allsum)
	agents("b copy", "c copy")

	// If the program is allsum itself, a host runs its copy.
	start(t, c.login, c.ssh, allsum, "run", "--hosts", "b,c", allsum, "run", "hostname").exits(0).prints("b", "c")

	c.b.Run("mount", "-t", "tmpfs", "-o", "noexec", "none", c.tmp)
	agents("b copy", "c copy")
}

func TestHostFile(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	file := write(t, t.TempDir()+"/hosts", "\ufeff# rack 1\r\nalias slots=2\r\n\r\nroot@c:1\r\na\r\n")
	run(t, c.login, "--hostfile "+file, `echo $RANK/$WORLD_SIZE $(hostname) $MASTER_ADDR`, c.ssh).exits(0).
		prints("0/4 b 10.77.0.2", "1/4 b 10.77.0.2", "2/4 c 10.77.0.2", "3/4 a 10.77.0.2")
}

func TestArgumentsAndVariablesArriveAsText(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	args := []string{"two  words", "", "it's", `"$HOME"`, "$(echo x)", "`echo x`", "a;b|c&", "*", "-oX", "\\", "\xff"}
	want := []string{"[a 'b' $c][INFO][]", "token", absolute(t, ".")}
	for _, arg := range args {
		want = append(want, "<"+arg+">")
	}
	const script = `printf '<%s>\n' "$@"; echo "[$GIVEN][$NCCL_DEBUG][$PRIVATE]"; pwd; [ -n "$ALLSUM_TOKEN" ] && echo token`
	command := []string{c.ssh, "NCCL_DEBUG=INFO", "PRIVATE=x", allsum, "run", "--hosts", "b", "-x", "GIVEN=a 'b' $c", "sh", "-c", script, "sh"}
	start(t, c.login, slices.Concat(command, args)...).exits(0).prints(want...)
}

func TestRemoteFailure(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	p := run(t, c.login, "--hosts b,c --max-restarts 1", `[ $RANK = 0 ] && exec sleep 600; echo why >&2; kill -SEGV $$`, c.ssh)
	p.exits(139, "rank 1 on c", "SIGSEGV", "    why", "stopped by this launcher: rank 0")
	if n := strings.Count(p.stderr.String(), "restart 1 of 1"); n != 1 {
		t.Errorf("the restart was announced %d times", n)
	}
}

func TestHostThatCannotBeReached(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	hideBinary(c.b)
	run(t, c.login, "--hosts b,10.77.0.1,nobody@c", "echo started", c.ssh).
		exits(1, "cannot start on 10.77.0.1", "Connection refused", "cannot start on nobody@c", "Permission denied").prints()
	awaitEmpty(t, c.tmp)
}

func TestHostThatCannotReachTheMaster(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	nft(c.b, "ip saddr 10.77.0.3 drop")
	run(t, c.login, "--hosts b,c --rdzv-conf timeout=3", "true", c.ssh).exits(1, "c did not reach the master", "firewall")
}

func TestNoRemoteRankSurvives(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*process, cluster){
		"interrupt": func(p *process, _ cluster) {
			_ = syscall.Kill(-p.cmd.Process.Pid, syscall.SIGINT) // if this fails, so does exits
			p.exits(130, "stopped by this launcher: ranks 0,1")
		},
		"launcher killed": func(p *process, _ cluster) { p.signal(syscall.SIGKILL) },
		"login unplugged": func(_ *process, c cluster) { c.login.LinkDown() },
		"worker unplugged": func(p *process, c cluster) {
			c.c.LinkDown()
			p.exits(1, "lost node 1 (c)")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t)
			hideBinary(c.c)
			p := run(t, c.login, "--hosts b,c --shutdown-timeout 0.2 --rdzv-conf keep_alive_interval=1,keep_alive_max_attempt=5", ignoresSignals, c.ssh)
			pids := append(p.pids("pid", 6), p.pids("agent", 2)...)
			fault(p, c)
			awaitEnd(t, pids)
			awaitEmpty(t, c.tmp)
		})
	}
}

func TestHostOfAnotherPlatform(t *testing.T) {
	t.Parallel()
	// This ssh runs the remote command here, with a uname that names another platform.
	dir := t.TempDir()
	write(t, dir+"/uname", "#!/bin/sh\necho Linux riscv128\n")
	write(t, dir+"/sha256sum", "#!/bin/sh\necho different\n")
	ssh := write(t, dir+"/ssh", `for command; do :; done; PATH=${0%/*}:/usr/bin:/bin exec sh -c "$command"`)
	env := "ALLSUM_SSH=sh " + ssh
	run(t, nil, "--hosts far", "echo ran", env).exits(1, "it is Linux riscv128", "install allsum").prints()
	if err := os.Symlink(allsum, dir+"/allsum"); err != nil {
		t.Fatal(err)
	}
	run(t, nil, "--hosts far", "echo ran", env).exits(0).prints("ran")
}

// fakeSSH returns the variable for an ssh that runs its command on this machine,
// whatever the host.
func fakeSSH(t *testing.T) string {
	if runtime.GOOS != "linux" {
		need.Missing(t, "Linux")
	}
	return "ALLSUM_SSH=sh " + write(t, t.TempDir()+"/ssh", `for command; do :; done; sh -c "$command"`)
}

// A host of another platform runs its own allsum, which may be of another version.
func TestRemoteAgentOfAnotherProtocolIsNamed(t *testing.T) {
	t.Parallel()
	ssh := write(t, t.TempDir()+"/ssh", `printf 'allsum-bootstrap ready\n\177'; cat >/dev/null`)
	run(t, nil, "--hosts far", "echo ran", "ALLSUM_SSH=sh "+ssh).exits(1, "cannot start on far", "another launch protocol").prints()
	start(t, nil, allsum, "__guard").exits(1, "and the launcher 1").prints() // as a launcher of protocol 1 starts it
}

func TestNothingSurvivesARemoteAgent(t *testing.T) {
	t.Parallel()
	p := run(t, nil, "--hosts far:2", ignoresSignals, fakeSSH(t))
	pids := p.pids("pid", 6)
	if err := syscall.Kill(p.pids("agent", 1)[0], syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	p.exits(1, "lost node 0 (far)", "signal: killed").outlivedByNone(pids)
}

func TestTokenIsInNoCommandLineOrOutput(t *testing.T) {
	t.Parallel()
	file := t.TempDir() + "/token"
	p := run(t, nil, "--hosts far,further --master-addr 127.0.0.1", `echo $ALLSUM_TOKEN >`+file+`$RANK; echo pid $$; exec sleep 600`, fakeSSH(t))
	pids := p.pids("pid", 2)
	token, _ := os.ReadFile(file + "0")
	if other, _ := os.ReadFile(file + "1"); len(token) < 26 || !bytes.Equal(token, other) {
		t.Fatalf("the ranks' tokens are %q and %q", token, other)
	}
	token = bytes.TrimSpace(token)
	for _, pid := range pids { // each rank, and all between it and this test
		for pid != os.Getpid() {
			dir := fmt.Sprint("/proc/", pid)
			if line, err := os.ReadFile(dir + "/cmdline"); err != nil || bytes.Contains(line, token) {
				t.Fatalf("a command line is %q, %v", line, err)
			}
			status, _ := os.ReadFile(dir + "/status")
			_, parent, _ := strings.Cut(string(status), "PPid:")
			if _, err := fmt.Sscan(parent, &pid); err != nil {
				t.Fatal(err)
			}
		}
	}
	p.signal(syscall.SIGTERM)
	p.exits(143)
	if strings.Contains(p.stdout.String()+p.stderr.String(), string(token)) {
		t.Error("the token was printed")
	}
}

func TestHostFileGivesThePortOfSSH(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.serve(t, c.b, c.b.IP+":2222")
	file := write(t, t.TempDir()+"/hosts", "a slots=0\nb slots=1 port=2222\nc max_slots=2\n")
	run(t, c.login, "--hostfile "+file, `echo $(hostname) ${SSH_CONNECTION##* }`, c.ssh+" -p 22").exits(0).prints("b 2222", "c 22")
	run(t, c.login, "--hostfile "+write(t, file, "c port=2222"), "true", c.ssh).exits(1, "`ssh -p 2222 -F")
}

func TestLibrariesVariablesReachTheHosts(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	write(t, c.bashrc, "export LD_LIBRARY_PATH=/driver:/sent")
	const script = `echo $LD_LIBRARY_PATH $FI_PROVIDER $OFI_NCCL_PROTOCOL $UCX_TLS $HSA_NO_SCRATCH_RECLAIM "[$CUDA_VISIBLE_DEVICES]"`
	env := strings.Fields("LD_LIBRARY_PATH=/sent FI_PROVIDER=efa OFI_NCCL_PROTOCOL=RDMA UCX_TLS=rc HSA_NO_SCRATCH_RECLAIM=1 CUDA_VISIBLE_DEVICES=3")
	run(t, c.login, "--hosts b", script, append(env, c.ssh)...).exits(0).prints("/sent:/driver efa RDMA rc 1 []")

	check(t, c.login, "--json --backend cpu --hosts b:2 -x ALLSUM_TRANSPORT=tcp"+quick, c.ssh).exits(0).checkReport().used("tcp")
	bench(t, c.login, "all_reduce --backend cpu --hosts b:2 -e 8 -b 8 --env ALLSUM_TRANSPORT=tcp", c.ssh).exits(0).shows("tcp")
}

func TestHostsCountTheirGPUsWithTheLaunchersLibraries(t *testing.T) {
	t.Parallel()
	c, double := newCluster(t), gputest.Double(t)
	args := []string{c.ssh, allsum, "run", "--hosts", "b", "--nproc", "gpu", "-x", gputest.GPUs + "=3", "-x", double[0], "sh", "-c", "echo $RANK"}
	start(t, c.login, slices.Concat(double, args)...).exits(0).prints("0", "1", "2")
}

func TestMissingSSHBlamesNoHost(t *testing.T) {
	t.Parallel()
	check(t, nil, "--json --hosts localhost,far --ssh /absent/ssh").exits(1).checkReport().finds("job.launch", "", "install an ssh client")
}

func TestCheckLeavesOutHostsOnWhichItCannotStart(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.serve(t, c.c, c.c.IP+":2222", "-o", "ForceCommand=cat >/dev/null") // its login hangs
	const flags = "--json --backend cpu" + quick
	without := func(p *process, host, why string, checked int) {
		t.Helper()
		v := p.exits(1).checkReport()
		v.finds("job.launch", host, why)
		data := v.Stages[slices.IndexFunc(v.Stages, func(s report.Stage) bool { return s.Name == "data" })]
		if len(v.Findings) != 1 || len(v.Hosts) != checked || data.Status != report.Passed || !slices.Contains(v.NotTested, "anything on "+host) {
			t.Errorf("got %+v", v.Report)
		}
		if strings.Contains(v.Findings[0].Message+p.stderr.String(), "this host") {
			t.Errorf("%s is called this host", host)
		}
	}
	hangs := check(t, c.login, flags+" --timeout-seconds 30 --hostfile "+write(t, t.TempDir()+"/hosts", "c port=2222\na\nb"), c.ssh)
	without(check(t, c.login, flags+" --hosts 10.77.0.1,b,c --master-addr 10.77.0.1", c.ssh), "10.77.0.1", "Connection refused", 2)
	without(hangs, "c", "no shell answered", 2)

	for i, h := range []*netns.Host{c.login, c.b, c.c} {
		h.AddInterface("eth1", fmt.Sprintf("10.78.0.%d/24", i+1))
	}
	c.b.Run("ip", "link", "set", "eth1", "down")
	without(check(t, c.login, flags+" --hosts a,b,c --interface eth1", c.ssh), "b", `interface "eth1"`, 2)
	bench(t, c.login, "all_reduce --backend cpu --hosts a,b,c --interface eth1", c.ssh).exits(64, "on b", `"eth1"`)
	check(t, c.login, flags+" --hosts b,c --interface absent0", c.ssh).exits(64, `"absent0"`)
}

func TestCheckLeavesOutAHostThatCannotReachTheMaster(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	outboundFirewall(c.c, "ip daddr "+c.b.IP, "reject")
	v := check(t, c.login, "--json --backend cpu --hosts b,c,a --rdzv-conf timeout=3"+quick, c.ssh).exits(1).checkReport()
	v.finds("job.launch", "c", "c did not reach the master", "the connection is refused")
	if len(v.Hosts) != 2 || !slices.Contains(v.NotTested, "anything on c") {
		t.Errorf("got %+v", v.Report)
	}
}

func TestCheckLeavesOutOnlyThePortsThatFail(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	file := write(t, t.TempDir()+"/hosts", "b\nb port=1\nc\nc port=2")
	v := check(t, c.login, "--json --backend cpu --require-hosts 4 --hostfile "+file+quick, c.ssh).exits(1).checkReport()
	v.tells("error job.launch [b c]", "`ssh -p 1 ", "`ssh -p 2 ").tells("error require.hosts []", "which the check left out")
	if len(v.Hosts) != 2 {
		t.Errorf("got %+v", v.Report)
	}
}

func TestRankThatFailsBeforeJoiningIsNamedWithItsHost(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.c.Run("sh", "-c", "echo 40000 40001 >/proc/sys/net/ipv4/ip_local_port_range")
	check(t, c.login, "--json --backend cpu --hosts b:2,c:2"+quick, c.ssh).exits(1).checkReport().finds("rank.failed", "c", "ip_local_port_range")
}

func TestAddressThatKeepsHostsApartIsNamed(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	const flags = "--rdzv-conf timeout=2 "
	local := run(t, c.login, flags+"--hosts b,c --master-addr localhost", "true", c.ssh)
	wrong := run(t, c.login, flags+"--hosts b,c --master-addr 10.77.0.1", "true", c.ssh)
	translate(c.login, "10.77.0.100", c.b.IP)
	nft(c.b, "ip saddr "+c.c.IP+" drop")
	run(t, c.login, flags+"--hosts 10.77.0.100,c", "true", c.ssh).exits(1, "its address is translated", "host networking")
	wrong.exits(1, "10.77.0.1 is no address of b")
	if local.exits(1, "localhost is a loopback address"); strings.Contains(local.stderr.String(), "allow TCP") {
		t.Error("a firewall is blamed")
	}
}

func TestHostWithoutTheVirtualEnvironmentSaysWhatToPass(t *testing.T) {
	t.Parallel()
	c, venv := newCluster(t), t.TempDir()
	start(t, nil, need.Peer(t, "torch", "python"), "-m", "venv", "--without-pip", venv).exits(0)
	packages, _ := filepath.Glob(venv + "/lib/*/site-packages")
	write(t, packages[0]+"/only_here.py", "")
	write(t, c.bashrc, "PATH="+filepath.Dir(need.Peer(t, "torch", "python"))+":$PATH")
	script := write(t, venv+"/train.py", "import only_here")
	launch := func(args ...string) *process {
		active := "PATH=" + venv + "/bin:" + os.Getenv("PATH")
		return start(t, c.login, slices.Concat([]string{c.ssh, active, allsum, "run", "--hosts", "a,b"}, args)...)
	}
	says := []string{"on b, Python is " + filepath.Dir(need.Peer(t, "torch", "python")), "and not " + venv, "pass -x PATH"}
	launch(script).exits(1, says...)
	launch("python", script).exits(1, says...)
	launch("-x", "PATH", script).exits(0)
	c.b.Run("mount", "-t", "tmpfs", "none", venv+"/bin")
	launch("-x", "PATH", "python3", script).exits(1, "there is no "+venv)
}
