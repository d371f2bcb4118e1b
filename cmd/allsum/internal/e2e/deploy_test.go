package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/internal/testenv/gputest"
	"github.com/allsum-go/allsum/internal/testenv/need"
	"github.com/allsum-go/allsum/internal/testenv/netns"
)

func TestKubernetesAcceptsTheManifests(t *testing.T) {
	t.Parallel()
	etcd, apiserver, kubectl := need.Peer(t, "kube", "etcd"), need.Peer(t, "kube", "kube-apiserver"), need.Peer(t, "kube", "kubectl")
	host, dir := netns.New(t, 1).Hosts[0], t.TempDir()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	der, err := x509.MarshalECPrivateKey(key)
	if err != nil {
		t.Fatal(err)
	}
	keyFile := write(t, dir+"/key", string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der})))
	start(t, host, etcd, "--data-dir", dir+"/etcd")
	server := start(t, host, apiserver, "--etcd-servers=http://127.0.0.1:2379", "--cert-dir="+dir,
		"--bind-address=127.0.0.1", "--advertise-address="+host.IP, "--service-cluster-ip-range=10.77.1.0/24",
		"--service-account-issuer=test", "--service-account-key-file="+keyFile, "--service-account-signing-key-file="+keyFile,
		"--token-auth-file="+write(t, dir+"/tokens", "secret,admin,1,system:masters\n"))
	control := func(args ...string) *process {
		p := start(t, host, append([]string{kubectl, "--server=https://127.0.0.1:6443", "--certificate-authority=" + dir + "/apiserver.crt", "--token=secret"}, args...)...)
		<-p.exited
		return p
	}
	server.says("Serving securely")
	server.await("the default namespace", func() bool { return control("get", "namespace", "default").cmd.ProcessState.Success() })
	dryRun := func(path string) *process {
		return control("create", "--dry-run=server", "--validate=strict", "--warnings-as-errors", "-o", "name", "-f", path)
	}

	path := absolute(t, "../../../../deploy/kubernetes.yaml")
	dryRun(path).exits(0).prints("service/allsum", "job.batch/allsum")
	dryRun(absolute(t, "../../../../deploy/elastic.yaml")).exits(0).prints("service/train", "job.batch/train")
	manifest, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	misspelt := strings.Replace(string(manifest), "subdomain:", "subDomain:", 1)
	dryRun(write(t, dir+"/misspelt.yaml", misspelt)).exits(1, "unknown field")
}

// A PyTorchJob's RANK is the pod's number, and its WORLD_SIZE counts "auto" as 1.
func TestCheckInThePodsOfAPyTorchJob(t *testing.T) {
	t.Parallel()
	hosts, double := netns.New(t, 2).Hosts, gputest.Double(t)
	command := strings.Fields(allsum + " check --json --backend nccl --require-gpus 4" + quick)
	for perPod, worldSize := range map[string]string{"2": "4", "auto": "2"} {
		var pods []*process
		for i, h := range hosts {
			vars := fmt.Sprintf("RANK=%d PET_NODE_RANK=%[1]d WORLD_SIZE=%s PET_NNODES=2 PET_NPROC_PER_NODE=%s "+
				"MASTER_ADDR=a MASTER_PORT=23456 PET_MASTER_ADDR=a PET_MASTER_PORT=23456 %s=2", i, worldSize, perPod, gputest.GPUs)
			pods = append(pods, start(t, h, slices.Concat(strings.Fields(vars), double, command)...))
		}
		allExit(0, pods)
		pods[0].matches(`"world_size":4`, `for PET_NPROC_PER_NODE PET_NNODES`)
	}
}

func TestElasticManifestsArgumentsKeepAPodAsASpare(t *testing.T) {
	t.Parallel()
	args := regexp.MustCompile(`args: \[run, (.*), train.py\]`).FindStringSubmatch(read(t, "../../../../deploy/elastic.yaml"))
	if args == nil {
		t.Fatal("the manifest does not run a program")
	}
	var pods []*process
	for i, h := range netns.New(t, 3).Hosts {
		h.Run("hostname", fmt.Sprint("train-", i))
		h.Run("sh", "-c", `for i in 0 1 2; do echo 10.77.0.$((i+1)) train-$i.train.default.svc.cluster.local train-$i; done >/etc/hosts`)
		flags := strings.ReplaceAll(args[1], ",", "") + " --nproc-per-node=1"
		pods = append(pods, run(t, h, flags, "echo $RANK/$WORLD_SIZE", fmt.Sprint("JOB_COMPLETION_INDEX=", i)))
	}
	pods[0].exits(0, "3 nodes passed", "spare: train-2").prints("0/2")
	pods[1].exits(0).prints("1/2")
	pods[2].exits(0).prints()
}

func TestManifestsArgumentsCheckTwoPods(t *testing.T) {
	t.Parallel()
	args := regexp.MustCompile(`args: \[check, (.*)\]`).FindStringSubmatch(read(t, "../../../../deploy/kubernetes.yaml"))
	if args == nil {
		t.Fatal("the manifest does not run a check")
	}
	var pods []*process
	for i, h := range netns.New(t, 2).Hosts {
		// The names and the hosts file are as the kubelet makes them.
		h.Run("hostname", fmt.Sprint("allsum-", i))
		h.Run("sh", "-c", `for i in 0 1; do echo 10.77.0.$((i+1)) allsum-$i.allsum.default.svc.cluster.local allsum-$i; done >/etc/hosts`)
		pods = append(pods, check(t, h, strings.ReplaceAll(args[1], ",", ""), fmt.Sprint("JOB_COMPLETION_INDEX=", i)))
	}
	allExit(0, pods)
	pods[0].shows("across 2 hosts", "allsum-[0,1]")
}
