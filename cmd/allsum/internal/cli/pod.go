package cli

import (
	"bufio"
	"io"
	"os"
	"strings"
)

// firstPod returns the address of pod 0, if this is a pod of an Indexed Job or
// a JobSet with a subdomain. No variable holds it.
func firstPod() Setting {
	index := Variable("JOB_COMPLETION_INDEX")
	if !index.Given() {
		return Setting{}
	}
	name, _ := os.Hostname()
	hosts, err := os.Open("/etc/hosts")
	if err != nil {
		return Setting{}
	}
	defer hosts.Close()
	job, ok := strings.CutSuffix(name, "-"+index.Value)
	// The kubelet writes "10.1.2.3 job-2.service.namespace.svc.cluster.local job-2".
	const maxHostsFile = 1 << 20
	words := bufio.NewScanner(io.LimitReader(hosts, maxHostsFile))
	words.Split(bufio.ScanWords)
	for ok && words.Scan() {
		if domain, found := strings.CutPrefix(words.Text(), name+"."); found {
			return Setting{"the first pod's name", job + "-0." + domain}
		}
	}
	return Setting{}
}
