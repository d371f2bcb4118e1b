package report

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report/redact"
	"github.com/allsum-go/allsum/internal/testenv/reporttest"
)

func TestRedactedReportLeaksNothing(t *testing.T) {
	r := withRail(withGPUs(cluster(12, 11)), "tcp", "enx0c42a1c0ffee 10.93.7.0/24", "")
	h := r.Hosts[3].Facts
	h.Name += ".hpc.acme.example"
	h.RDMA = []hostinfo.Port{{Device: "mlx5_0", State: "active", GIDs: []hostinfo.GID{{RoCE: 2, Addr: netip.MustParseAddr("fd42:beef::9")}}}}
	h.Interfaces = append(h.Interfaces, hostinfo.Interface{Name: "enx0c42a1c0ffee", Mbit: 1000})
	h.Counters = hostinfo.Counters{"enx0c42a1c0ffee": {"rx_errors": 3}}
	h.Settings = map[string]string{
		"NCCL_COMM_ID": "osprey:29400", "NCCL_DEBUG_FILE": "/lustre/apollo/maria/%h.log", "NCCL_HOSTID": "heron",
		"CUDA_VISIBLE_DEVICES": "GPU-8f6b1c2e-11aa-22bb-33cc-0123456789ab,GPU-77ddeeff",
	}
	r.GPUs = []GPU{{LibraryPath: "/home/maria/env/lib/libnccl.so.2"}}
	r.Findings[0].Fix += ",kestrel[0001-0003,0009]"
	r.Findings[1].Message = `MASTER_ADDR will be "KESTREL0005.hpc.acme.example", which kestrel0001 resolves to 10.93.0.6; ` +
		"ranks 4-7 on falcon, merlin died; 0c:42:a1:c0:ff:ee"
	secrets := strings.Fields("kestrel acme 10.93. fd42 beef c0ffee c0:ff osprey heron apollo maria 8f6b1c2e 0123456789ab 77ddeeff falcon merlin")

	original := render(t, r.WriteJSON)
	clean := r.Redact(redact.New())
	forms := reporttest.Renders(t, clean.Forms(), clean.WriteText)
	for _, secret := range secrets {
		if !strings.Contains(original, secret) {
			t.Fatalf("the test's report lacks %q", secret)
		}
		for form, text := range forms {
			if at := strings.Index(strings.ToLower(text), secret); at >= 0 {
				t.Errorf("%s leaks %q in %q", form, secret, text[max(at-40, 0):at+len(secret)])
			}
		}
	}
	for _, want := range []string{"host anon08 sends", "link.slow-host   anon08 (ranks 56-63), eth2", "--exclude=anon08,anon[02-04,10]", "anon[01-12]", RedactedNote} {
		if !strings.Contains(forms["text"], want) {
			t.Errorf("want %q in\n%s", want, forms["text"])
		}
	}
	if _, err := parse([]byte(forms[".json"])); err != nil || render(t, r.WriteJSON) != original {
		t.Errorf("it cannot be read again (%v), or the original changed", err)
	}
}
