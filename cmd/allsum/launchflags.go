package main

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/allsum-go/allsum/internal/jobenv"
	"github.com/allsum-go/allsum/internal/launch"
	"github.com/allsum-go/allsum/internal/launch/hostfile"
	"github.com/allsum-go/allsum/internal/launch/keeper"
)

const (
	staticPort = 29500
	c10dPort   = 29400
)

// launchFlags say where to start ranks. Every command that can has them.
type launchFlags struct {
	settings
	starting []string // the flags that ask for ranks to be started
	// warnings, after layout, are about flags that have no effect.
	warnings []string
}

func addLaunchFlags(flags *pflag.FlagSet) *launchFlags {
	f := &launchFlags{settings: settings{flags: flags}}
	add := func(name, usage string) {
		flags.String(name, "", usage)
		f.starting = append(f.starting, name)
	}
	add("nproc-per-node", "ranks on each node: a `number`, gpu, cpu, or auto (GPUs if any, else CPUs)")
	add("nnodes", "`number` of nodes, each with a launcher of its own")
	add("node-rank", "this node's `number`, from 0")
	add("rdzv-backend", "`static` (nodes have a --node-rank) or c10d (they are numbered on arrival)")
	add("rdzv-endpoint", "`host[:port]` at which the nodes meet")
	add("rdzv-id", "the job's `name`, equal on all nodes")
	add("rdzv-conf", "`key=value,...`: join_timeout, is_host, keep_alive_interval, keep_alive_max_attempt")
	add("local-addr", "under c10d, the `address` that the master gives the ranks")
	add("hosts", "start on these hosts over ssh: a `list` like a,b[1-4]:8")
	add("hostfile", "start over ssh on the hosts in this `file`")
	add("bind-to", "bind each rank to a `core`, to a numa node, or to none (the default)")
	flags.Bool("standalone", false, "one node, on a free port")
	f.starting = append(f.starting, "standalone")
	flags.String("master-addr", "", "`host` of rank 0 (default 127.0.0.1)")
	flags.String("master-port", "", "`port` on that host (default 29500, or a free one if one launcher starts all ranks)")
	flags.String("ssh", "", "the `command` that reaches a host, with its options (default $ALLSUM_SSH, or ssh)")
	return f
}

// asked reports whether the command line asks for ranks to be started.
// --master-addr, --master-port and variables alone do not.
func (f *launchFlags) asked() bool {
	return slices.ContainsFunc(f.starting, f.flags.Changed)
}

// layout reads the flags and the variables that stand in for them. A node has
// fallback ranks if the user did not say. Any error is a usageError.
func (f *launchFlags) layout(fallback launch.Procs) (launch.Layout, error) {
	l := launch.Layout{Procs: f.procs(fallback), ID: f.get("rdzv-id").value}
	if len(l.ID) > 200 {
		f.reject(f.get("rdzv-id"), "longer than 200 bytes")
	}
	if s := f.flag("bind-to"); s.given() {
		var err error
		if l.Bind, err = keeper.ParseBinding(s.value); err != nil {
			f.reject(s, "%v", err)
		}
	}
	c10d := f.isC10d()
	f.readConf(&l)
	standalone := f.get("standalone")
	switch hosts := cmp.Or(f.flag("hosts"), f.flag("hostfile")); {
	case hosts.given():
		f.overSSH(&l, hosts)
	case f.boolean(standalone):
		if s := f.flag("nnodes"); f.nodes(s) > 1 {
			f.reject(s, "%s means one node", standalone.source)
		}
		l.ID = ""
		f.unused("with "+standalone.source, "master-addr", "master-port", "rdzv-endpoint", "rdzv-id")
	case c10d:
		f.onArrival(&l)
	default:
		f.static(&l)
	}
	return l, f.err
}

func (f *launchFlags) unused(when string, names ...string) {
	for _, name := range names {
		if f.flags.Changed(name) {
			f.warnings = append(f.warnings, fmt.Sprintf("--%s has no effect %s", name, when))
		}
	}
}

func (f *launchFlags) procs(fallback launch.Procs) launch.Procs {
	s := f.get("nproc-per-node")
	switch s.value {
	case "gpu":
		return launch.Procs{GPUs: true}
	case "cpu":
		return launch.Procs{CPUs: true}
	case "auto":
		return launch.Procs{GPUs: true, CPUs: true}
	}
	if !s.given() {
		return fallback
	}
	n, err := strconv.Atoi(strings.TrimSpace(s.value))
	if err != nil || n < 1 || n > launch.MaxRanksPerNode {
		f.reject(s, "want gpu, cpu, auto, or a number from 1 to %d", launch.MaxRanksPerNode)
	}
	return launch.Procs{N: n}
}

func (f *launchFlags) nodes(s setting) int {
	if least, most, ok := strings.Cut(s.value, ":"); ok {
		if least != most {
			f.reject(s, "a MIN:MAX range of nodes (an elastic job) is not supported: give one number")
		}
		s.value = most
	}
	return f.number(s, 1, launch.MaxNodes, 1)
}

func (f *launchFlags) isC10d() bool {
	s := f.get("rdzv-backend")
	if s.given() && s.value != "static" && s.value != "c10d" {
		f.reject(s, "this backend is not supported: use c10d, which needs no other service, or static")
	}
	return s.value == "c10d"
}

func (f *launchFlags) readConf(l *launch.Layout) {
	conf := f.get("rdzv-conf")
	var interval time.Duration
	attempts := 0
	for item := range strings.FieldsFuncSeq(conf.value, func(r rune) bool { return r == ',' || r == ';' }) {
		key, value, _ := strings.Cut(item, "=")
		key = strings.TrimSpace(key)
		s := setting{conf.source + " " + key, value}
		switch key {
		case "timeout", "join_timeout":
			l.JoinTimeout = f.seconds(s)
		case "is_host":
			if l.Serve = launch.Never; f.boolean(s) {
				l.Serve = launch.Always
			}
		case "keep_alive_interval":
			interval = min(f.seconds(s), 24*time.Hour)
		case "keep_alive_max_attempt":
			attempts = f.number(s, 1, 10000, 0)
		case "last_call_timeout", "close_timeout", "read_timeout", "heartbeat_timeout":
			f.seconds(s)
			f.warnings = append(f.warnings, fmt.Sprintf("%s has no effect: allsum has no such wait", s.source))
		default:
			f.reject(conf, "the key %q is not supported", key)
		}
	}
	if interval != 0 || attempts != 0 {
		l.Silence = max(time.Second, cmp.Or(interval, 5*time.Second)*time.Duration(cmp.Or(attempts, 4)))
	}
}

// master reads a host and a port, either of which may be missing. A port in
// the host counts unless there is another; a missing one is 0.
func (f *launchFlags) master(host, port setting) (string, int) {
	// Port 0, as in localhost:0, asks for a free one.
	if trimmed, ok := strings.CutSuffix(host.value, ":0"); ok && !strings.HasSuffix(trimmed, ":") {
		host.value = trimmed
	}
	if port.value == "0" {
		port.value = ""
	}
	addr, err := jobenv.Addr(host.value, port.value)
	if e, ok := errors.AsType[*jobenv.AddrError](err); ok {
		if e.InPort {
			host = port
		}
		f.reject(host, "%s", e.Reason)
		return "", 0
	}
	name, digits, _ := net.SplitHostPort(addr)
	number, _ := strconv.Atoi(digits)
	if host.value == "" {
		name = ""
	}
	if port.value == "" && !strings.Contains(host.value, ":"+digits) {
		number = 0
	}
	return name, number
}

// endpoint prefers --rdzv-endpoint to --master-addr, as torchrun does.
func (f *launchFlags) endpoint(l *launch.Layout, defaultPort int) {
	host, port := f.get("master-addr"), f.get("master-port")
	if l.Nodes > 1 {
		host, port = cmp.Or(host, variable("LWS_LEADER_ADDRESS", "MASTER_ADDR"), firstPod()), cmp.Or(port, variable("MASTER_PORT"))
	}
	endpoint := f.get("rdzv-endpoint")
	if endpoint.value != "" {
		host = endpoint
	}
	_, ownPort := f.master(host, setting{})
	if endpoint.value != "" && (ownPort != 0 || defaultPort == c10dPort) || ownPort != 0 && !port.isFlag() {
		port = setting{}
	}
	l.MasterAddr, l.MasterPort = f.master(host, port)
	if l.Nodes > 1 {
		if port.value == "0" || strings.HasSuffix(host.value, ":0") && l.MasterPort == 0 {
			f.reject(cmp.Or(port, host), "the other nodes could not find a free port: name one")
		}
		l.MasterPort = cmp.Or(l.MasterPort, defaultPort)
	}
}

func (f *launchFlags) static(l *launch.Layout) {
	nodes := f.get("nnodes", "LWS_GROUP_SIZE")
	l.Nodes = f.nodes(nodes)
	rank := f.get("node-rank")
	if l.Nodes > 1 { // otherwise the pods of an Indexed Job are separate jobs
		rank = f.get("node-rank", "LWS_WORKER_INDEX", "JOB_COMPLETION_INDEX")
	}
	if l.NodeRank = f.number(rank, 0, launch.MaxNodes, 0); l.NodeRank >= l.Nodes {
		f.reject(rank, "with %v, node ranks go from 0 to %d", cmp.Or(nodes, setting{"--nnodes", "1"}), l.Nodes-1)
	}
	f.endpoint(l, staticPort)
	f.unused("without --rdzv-backend c10d", "local-addr")
}

func (f *launchFlags) onArrival(l *launch.Layout) {
	l.Nodes, l.NodeRank = f.nodes(f.get("nnodes", "LWS_GROUP_SIZE")), launch.OnArrival
	f.endpoint(l, c10dPort)
	if l.Nodes == 1 { // has nobody to meet, and must not collide with another job
		l.MasterAddr, l.MasterPort = "", 0
		return
	}
	l.Advertise, _ = f.master(f.get("local-addr"), setting{})
	f.unused("under c10d, which numbers nodes on arrival", "node-rank")
}

func (f *launchFlags) overSSH(l *launch.Layout, hosts setting) {
	for _, name := range []string{"hostfile", "standalone", "node-rank", "rdzv-endpoint", "local-addr"} {
		if s := f.flag(name); s.given() && s != hosts {
			f.reject(s, "does not go with %s", hosts.source)
		}
	}
	var err error
	if l.Hosts, err = readHosts(hosts); err != nil {
		f.reject(hosts, "%v", err)
		return
	}
	if s := f.flag("nnodes"); s.given() {
		n := f.nodes(s)
		if n > len(l.Hosts) {
			f.reject(s, "%s names only %d", hosts.source, len(l.Hosts))
			return
		}
		l.Hosts = l.Hosts[:n]
	}
	if f.flags.Changed("nproc-per-node") {
		for i := range l.Hosts {
			l.Hosts[i].Slots = 0
		}
	}
	l.MasterAddr, l.MasterPort = f.master(f.flag("master-addr"), f.flag("master-port"))
	if ssh := cmp.Or(f.flag("ssh"), variable("ALLSUM_SSH")); ssh.given() {
		if l.SSH = strings.Fields(ssh.value); len(l.SSH) == 0 {
			f.reject(ssh, "want a command")
		}
	}
}

func readHosts(s setting) ([]hostfile.Host, error) {
	if s.source == "--hosts" {
		return hostfile.ParseList(s.value)
	}
	file, err := os.Open(s.value)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	defer file.Close()
	return hostfile.Parse(file)
}
