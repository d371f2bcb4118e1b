package verbs

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/internal/testenv/need"
)

// assertions returns C that compiles only if the header agrees with this package.
func assertions() string {
	var c strings.Builder
	c.WriteString("#include <infiniband/verbs.h>\n")
	assert := func(format string, args ...any) {
		fmt.Fprintf(&c, "_Static_assert(%s, %[1]q);\n", fmt.Sprintf(format, args...))
	}
	for name, s := range map[string]struct {
		value any
		size  string // how Go's size compares with C's
	}{
		"ibv_context": {cContext{}, "<="}, "ibv_mr": {cRegion{}, "<="}, "ibv_qp": {cQueuePair{}, "<="},
		"ibv_port_attr": {cPortAttr{}, ">="}, "ibv_qp_init_attr": {cInitAttr{}, "=="}, "ibv_qp_attr": {cQueuePairAttr{}, "=="},
		"ibv_sge": {cSegment{}, "=="}, "ibv_send_wr": {cSendRequest{}, "=="}, "ibv_recv_wr": {cReceiveRequest{}, "=="},
		"ibv_wc": {cCompletion{}, "=="},
	} {
		layout := reflect.TypeOf(s.value)
		assert("%d %s sizeof(struct %s)", layout.Size(), s.size, name)
		for field := range layout.Fields() {
			if field.Name != "_" {
				assert("offsetof(struct %s, %s) == %d", name, field.Tag.Get("c"), field.Offset)
				assert("sizeof(((struct %s *)0)->%s) == %d", name, field.Tag.Get("c"), field.Type.Size())
			}
		}
	}
	for expression, value := range map[string]int{
		"IBV_QPT_RC": reliableConnected, "IBV_ACCESS_LOCAL_WRITE": localWrite, "IBV_ACCESS_REMOTE_WRITE": remoteWrite,
		"IBV_QPF_GRH_REQUIRED": grhRequired, "IBV_WR_RDMA_WRITE": opWrite, "IBV_WR_RDMA_WRITE_WITH_IMM": opWriteImmediate,
		"IBV_WC_RECV_RDMA_WITH_IMM": opReceiveImmediate, "128 << IBV_MTU_256": MinMTU,
		"IBV_QPS_INIT": stateInit, "IBV_QPS_RTR": stateReadyToReceive, "IBV_QPS_RTS": stateReadyToSend,

		"IBV_QP_STATE|IBV_QP_PKEY_INDEX|IBV_QP_PORT|IBV_QP_ACCESS_FLAGS":                                                      maskInit,
		"IBV_QP_STATE|IBV_QP_AV|IBV_QP_PATH_MTU|IBV_QP_DEST_QPN|IBV_QP_RQ_PSN|IBV_QP_MAX_DEST_RD_ATOMIC|IBV_QP_MIN_RNR_TIMER": maskReadyToReceive,
		"IBV_QP_STATE|IBV_QP_SQ_PSN|IBV_QP_TIMEOUT|IBV_QP_RETRY_CNT|IBV_QP_RNR_RETRY|IBV_QP_MAX_QP_RD_ATOMIC":                 maskReadyToSend,
	} {
		assert("(%s) == %d", expression, value)
	}
	return c.String()
}

// Go lays these structs out alike on both architectures, so one run can check both.
func TestLayoutsMatchTheHeader(t *testing.T) {
	headers := t.TempDir() // without the rest of /usr/include, which is for one architecture
	for _, dir := range []string{"infiniband", "rdma"} {
		if _, err := os.Stat("/usr/include/" + dir); err != nil {
			need.Missing(t, "the headers of libibverbs-dev")
		}
		if err := os.Symlink("/usr/include/"+dir, filepath.Join(headers, dir)); err != nil {
			t.Fatal(err)
		}
	}
	for _, arch := range []string{"x86_64", "aarch64"} {
		t.Run(arch, func(t *testing.T) {
			cc := exec.Command(need.Peer(t, "cc", arch+"-conda-linux-gnu-gcc"), "-fsyntax-only", "-I", headers, "-x", "c", "-")
			cc.Stdin = strings.NewReader(assertions())
			if out, err := cc.CombinedOutput(); err != nil {
				t.Errorf("%v\n%s", err, out)
			}
		})
	}
}
