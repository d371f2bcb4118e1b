package cli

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

	"github.com/allsum-go/allsum/cmd/allsum/internal/launch"
	"github.com/allsum-go/allsum/cmd/allsum/internal/launch/hostfile"
	"github.com/allsum-go/allsum/cmd/allsum/internal/launch/procgroup"
	"github.com/allsum-go/allsum/internal/job/env"
)

const (
	staticPort = 29500
	c10dPort   = 29400
)

// Launch holds the flags that say where to start ranks. Every command that can
// start ranks has them.
type Launch struct {
	Reader
	// The flags that ask for ranks to be started. --master-addr, --master-port and variables alone do not.
	starting []string
	// Warnings, after Layout, are about flags that have no effect.
	Warnings []string
	// SeparateJobs, after Layout, says so if each task of srun or mpirun runs a job of its own, perhaps by mistake.
	SeparateJobs string
	// JoinTimeout, unless zero, is Layout's default for that. It does not apply to hosts that ssh starts.
	JoinTimeout time.Duration
	// Elastic says that the command has --spares, and takes a range in --nnodes.
	Elastic bool
	// The number of nodes, if the command has made each task of srun or mpirun one.
	tasks Setting
}

// AddLaunch defines the flags.
func AddLaunch(flags *pflag.FlagSet) *Launch {
	f := &Launch{Reader: Reader{Flags: flags}}
	add := func(name, usage string) {
		flags.String(name, "", usage)
		f.starting = append(f.starting, name)
	}
	add("nproc-per-node", "ranks on each node: a `number`, gpu, cpu, or auto (GPUs if any, else CPUs)")
	add("nnodes", "`number` of nodes, each with a launcher of its own; in allsum run also MIN:MAX")
	add("node-rank", "this node's `number`, from 0")
	add("rdzv-backend", "`static` (nodes have a --node-rank) or c10d (they are numbered on arrival)")
	add("rdzv-endpoint", "`host[:port]` at which the nodes meet")
	add("rdzv-id", "the job's `name`, equal on all nodes")
	add("rdzv-conf", "`key=value,...`: join_timeout, last_call_timeout, read_timeout, is_host, keep_alive_interval, keep_alive_max_attempt")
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

// Layout reads the flags and the variables that stand in for them. Fallback is the ranks
// of each node if the user did not say. Under an MPI launcher it may wait for node 0.
// Any other error is a UsageError.
func (f *Launch) Layout(fallback launch.Procs) (launch.Layout, error) {
	l := launch.Layout{Procs: f.procs(fallback), ID: f.Get("rdzv-id").Value}
	if !f.Flags.Changed("hosts") && !f.Flags.Changed("hostfile") {
		l.JoinTimeout = f.JoinTimeout
	}
	if len(l.ID) > 200 {
		f.Reject(f.Get("rdzv-id"), "longer than 200 bytes")
	}
	if s := f.Flag("bind-to"); s.Given() {
		var err error
		if l.Bind, err = procgroup.ParseBinding(s.Value); err != nil {
			f.Reject(s, "%v", err)
		}
	}
	backend := f.Get("rdzv-backend")
	if backend.Given() && backend.Value != "static" && backend.Value != "c10d" {
		f.Reject(backend, "this backend is not supported: use c10d, which needs no other service, or static")
	}
	f.readConf(&l)
	standalone := f.Get("standalone")
	switch hosts := cmp.Or(f.Flag("hosts"), f.Flag("hostfile")); {
	case hosts.Given():
		f.overSSH(&l, hosts)
	case f.Boolean(standalone):
		if s := f.Flag("nnodes"); f.nodeRange(s).most > 1 {
			f.Reject(s, "%s means one node", standalone.Source)
		}
		l.ID = ""
		f.unused("with "+standalone.Source, "master-addr", "master-port", "rdzv-endpoint", "rdzv-id", "spares")
	case backend.Value == "c10d":
		f.onArrival(&l)
	default:
		f.static(&l)
	}
	if len(l.Hosts) == 0 {
		f.unused("without --hosts or --hostfile", "ssh")
	}
	return l, f.Err
}

func (f *Launch) unused(when string, names ...string) {
	for _, name := range names {
		if f.Flags.Changed(name) {
			f.Warnings = append(f.Warnings, fmt.Sprintf("--%s has no effect %s", name, when))
		}
	}
}

func (f *Launch) procs(fallback launch.Procs) launch.Procs {
	s := f.Get("nproc-per-node")
	switch s.Value {
	case "gpu":
		return launch.Procs{GPUs: true}
	case "cpu":
		return launch.Procs{CPUs: true}
	case "auto":
		if !s.isFlag() && fallback.CPUs { // Kubeflow's default must not give a check a rank for each of 200 cores
			return fallback
		}
		return launch.Procs{GPUs: true, CPUs: true}
	}
	if !s.Given() {
		return fallback
	}
	n, err := strconv.Atoi(strings.TrimSpace(s.Value))
	if err != nil || n < 1 || n > launch.MaxRanksPerNode {
		f.Reject(s, "want gpu, cpu, auto, or a number from 1 to %d", launch.MaxRanksPerNode)
	}
	return launch.Procs{N: n}
}

// A nodeRange is the value of --nnodes.
type nodeRange struct {
	least, most int
	isRange     bool // it has a colon
}

func (f *Launch) nodeRange(s Setting) nodeRange {
	least, most, isRange := strings.Cut(s.Value, ":")
	if !isRange {
		most = least
	}
	if !f.Elastic && least != most {
		f.Reject(s, "only allsum run takes a MIN:MAX range of nodes: give one number")
	}
	number := func(text string) int { return f.Number(Setting{s.Source, text}, 1, launch.MaxNodes, 1) }
	r := nodeRange{number(least), number(most), isRange}
	if r.least > r.most {
		f.Reject(s, "MIN is more than MAX")
	}
	return r
}

// spares returns the value of --spares, or -1 if it is not given.
func (f *Launch) spares() int {
	if !f.Elastic {
		return -1
	}
	return f.Number(f.Flag("spares"), 0, launch.MaxNodes, -1)
}

func (f *Launch) readConf(l *launch.Layout) {
	conf := f.Get("rdzv-conf")
	var interval time.Duration
	attempts := 0
	for item := range strings.FieldsFuncSeq(conf.Value, func(r rune) bool { return r == ',' || r == ';' }) {
		key, value, _ := strings.Cut(item, "=")
		key = strings.TrimSpace(key)
		s := Setting{conf.Source + " " + key, value}
		switch key {
		case "timeout", "join_timeout":
			l.JoinTimeout = f.Seconds(s)
		case "is_host":
			l.Serve = launch.Never
			if f.Boolean(s) {
				l.Serve = launch.Always
			}
		case "keep_alive_interval":
			interval = min(f.Seconds(s), 24*time.Hour)
		case "keep_alive_max_attempt":
			attempts = f.Number(s, 1, 10000, 0)
		case "last_call_timeout":
			l.LastCall = f.Seconds(s)
		case "read_timeout":
			l.Rejoin = f.Seconds(s)
		case "store_type":
			if !strings.EqualFold(strings.TrimSpace(value), "tcp") {
				f.Reject(s, "only tcp is supported")
			}
		case "use_libuv":
			f.Boolean(s) // allsum's store has one implementation
		case "close_timeout", "heartbeat_timeout":
			f.Seconds(s)
			f.Warnings = append(f.Warnings, fmt.Sprintf("%s has no effect: allsum has no such wait", s.Source))
		default:
			f.Reject(conf, "the key %q is not supported", key)
		}
	}
	if interval != 0 || attempts != 0 {
		l.Silence = max(time.Second, cmp.Or(interval, 5*time.Second)*time.Duration(cmp.Or(attempts, 4)))
	}
}

// Master reads --master-addr and --master-port. One that is not given is zero.
func (r *Reader) Master() (host string, port int) {
	return r.master(r.Flag("master-addr"), r.Flag("master-port"))
}

// master reads a host and a port, either of which may be missing. A port in
// the host counts unless there is another; a missing one is 0.
func (r *Reader) master(host, port Setting) (string, int) {
	// Port 0, as in localhost:0, asks for a free one.
	if trimmed, ok := strings.CutSuffix(host.Value, ":0"); ok && !strings.HasSuffix(trimmed, ":") {
		host.Value = trimmed
	}
	if port.Value == "0" {
		port.Value = ""
	}
	addr, err := env.Addr(host.Value, port.Value)
	if e, ok := errors.AsType[*env.AddrError](err); ok {
		if e.InPort {
			host = port
		}
		r.Reject(host, "%s", e.Reason)
		return "", 0
	}
	name, digits, _ := net.SplitHostPort(addr)
	number, _ := strconv.Atoi(digits)
	if host.Value == "" {
		name = ""
	}
	if port.Value == "" && !strings.Contains(host.Value, ":"+digits) {
		number = 0
	}
	return name, number
}

// endpoint prefers --rdzv-endpoint to --master-addr, as torchrun does.
func (f *Launch) endpoint(l *launch.Layout, defaultPort int) {
	host, port := f.Get("master-addr"), f.Get("master-port")
	if !l.IsOneNode() {
		host = cmp.Or(host, ofPod(Variable("LWS_LEADER_ADDRESS")), Variable("MASTER_ADDR"), ofPod(firstPod()))
		port = cmp.Or(port, Variable("MASTER_PORT"))
	}
	endpoint := f.Get("rdzv-endpoint")
	if endpoint.Value != "" {
		host = endpoint
	}
	// The separate port does not count beside an endpoint that has its own, or c10d's. A
	// port in the master's address also wins over one from a variable.
	_, hostsPort := f.master(host, Setting{})
	endpointDecides := endpoint.Value != "" && (hostsPort != 0 || defaultPort == c10dPort)
	if endpointDecides || hostsPort != 0 && !port.isFlag() {
		port = Setting{}
	}
	l.MasterAddr, l.MasterPort = f.master(host, port)
	if !l.IsOneNode() {
		if port.Value == "0" || strings.HasSuffix(host.Value, ":0") && l.MasterPort == 0 {
			f.Reject(cmp.Or(port, host), "the other nodes could not find a free port: name one")
		}
		f.placeTask(l)
		l.MasterPort = cmp.Or(l.MasterPort, defaultPort)
	}
}

func (f *Launch) nodeCount() Setting {
	return cmp.Or(f.Get("nnodes"), f.tasks, ofPod(Variable("LWS_GROUP_SIZE")))
}

func (f *Launch) nodeRank() Setting {
	return cmp.Or(f.Get("node-rank"), ofPod(Variable("LWS_WORKER_INDEX", "JOB_COMPLETION_INDEX")))
}

func (f *Launch) static(l *launch.Layout) {
	nodes := f.nodeCount()
	spares := f.spares()
	if job, err := env.ReadTask(os.Getenv); err == nil && !nodes.Given() && spares >= 0 && job.Size > spares {
		nodes = Setting{"the tasks that are no spares", strconv.Itoa(job.Size - spares)}
	}
	r := f.nodeRange(nodes)
	l.Nodes = r.most
	launchers := r.most + max(spares, 0)
	if r.least < launchers {
		l.MinNodes, l.Launchers = r.least, launchers
	}
	rank := f.Get("node-rank")
	if !l.IsOneNode() { // otherwise the pods of an Indexed Job are separate jobs
		rank = f.nodeRank()
	}
	l.NodeRank = f.Number(rank, 0, launch.MaxNodes, 0)
	if l.NodeRank >= launchers {
		f.Reject(rank, "with %v, node ranks go from 0 to %d", cmp.Or(nodes, Setting{"--nnodes", "1"}), launchers-1)
	}
	f.endpoint(l, staticPort)
	f.unused("without --rdzv-backend c10d", "local-addr")
	if !nodes.Given() {
		f.warnOfSeparateJobs()
	}
}

func (f *Launch) onArrival(l *launch.Layout) {
	r := f.nodeRange(f.nodeCount())
	l.Nodes = r.most
	if spares := f.spares(); spares > 0 {
		l.Launchers = r.most + spares
	}
	if f.Elastic && !l.IsOneNode() {
		l.MinNodes = r.least
	}
	l.NodeRank = launch.OnArrival
	f.endpoint(l, c10dPort)
	if l.IsOneNode() { // it needs no rendezvous, and must not collide with another job
		l.MasterAddr, l.MasterPort = "", 0
		return
	}
	l.Advertise, _ = f.master(f.Get("local-addr"), Setting{})
	f.unused("under c10d, which numbers nodes on arrival", "node-rank")
}

func (f *Launch) overSSH(l *launch.Layout, hosts Setting) {
	for _, name := range []string{"hostfile", "standalone", "node-rank", "rdzv-endpoint", "local-addr"} {
		if s := f.Flag(name); s.Given() && s != hosts {
			f.Reject(s, "does not go with %s", hosts.Source)
		}
	}
	var err error
	if l.Hosts, err = readHosts(hosts); err != nil {
		f.Reject(hosts, "%v", err)
		return
	}
	excluded := f.Excluded()
	firstIsExcluded := launch.IsExcluded(excluded, l.Hosts[0].Name)
	l.Hosts = slices.DeleteFunc(l.Hosts, func(h hostfile.Host) bool { return launch.IsExcluded(excluded, h.Name) })
	f.chooseHosts(l, hosts)
	if f.Flags.Changed("nproc-per-node") {
		for i := range l.Hosts {
			l.Hosts[i].Slots = 0
		}
	}
	l.MasterAddr, l.MasterPort = f.Master()
	if firstIsExcluded {
		l.MasterAddr = "" // it was that host's
	}
	if ssh := cmp.Or(f.Flag("ssh"), Variable("ALLSUM_SSH")); ssh.Given() {
		l.SSH = strings.Fields(ssh.Value)
		if len(l.SSH) == 0 {
			f.Reject(ssh, "want a command")
		}
	}
}

// chooseHosts keeps the hosts that --nnodes and --spares ask for. With a range and no --spares, that is all.
func (f *Launch) chooseHosts(l *launch.Layout, hosts Setting) {
	nodes, spares := f.Flag("nnodes"), f.spares()
	all := len(l.Hosts) - max(spares, 0)
	r := nodeRange{least: all, most: all}
	if nodes.Given() {
		r = f.nodeRange(nodes)
	}
	if r.least < 1 || r.least > all {
		besides := ""
		if len(f.Excluded()) > 0 {
			besides = " besides those of --exclude"
		}
		culprit := cmp.Or(nodes, hosts)
		if spares > 0 {
			culprit = f.Flag("spares")
		}
		f.Reject(culprit, "%s names only %d%s", hosts.Source, len(l.Hosts), besides)
		return
	}
	if spares >= 0 || !r.isRange || !f.Elastic {
		l.Hosts = l.Hosts[:min(r.most+max(spares, 0), len(l.Hosts))]
	}
	if len(l.Hosts) > r.least {
		l.MinNodes, l.Nodes = r.least, min(r.most, len(l.Hosts))
	}
}

// Excluded returns the hosts of --exclude.
func (f *Launch) Excluded() (names []string) {
	if !f.Elastic || f.Flag("exclude").Value == "" { // it may come from a variable that lists no host
		return nil
	}
	hosts, err := hostfile.ParseList(f.Flag("exclude").Value)
	if err != nil {
		f.Reject(f.Flag("exclude"), "%v", err)
	}
	for _, h := range hosts {
		names = append(names, h.Name)
	}
	return names
}

func readHosts(s Setting) ([]hostfile.Host, error) {
	if s.Source == "--hosts" {
		return hostfile.ParseList(s.Value)
	}
	file, err := os.Open(s.Value)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	defer file.Close()
	return hostfile.Parse(file)
}

// firstPod returns the address of pod 0, if this is a pod of an Indexed Job or
// a JobSet with a subdomain. No variable holds it.
func firstPod() Setting {
	index := Variable("JOB_COMPLETION_INDEX")
	name, _ := os.Hostname()
	job, ok := strings.CutSuffix(name, "-"+index.Value)
	if !index.Given() || !ok {
		return Setting{}
	}
	// The kubelet writes "10.1.2.3 job-2.service.namespace.svc.cluster.local job-2".
	hosts, _ := os.ReadFile("/etc/hosts") // without it, there is no subdomain
	for word := range strings.FieldsSeq(string(hosts)) {
		if domain, found := strings.CutPrefix(word, name+"."); found {
			return Setting{"the first pod's name", job + "-0." + domain}
		}
	}
	return Setting{}
}
