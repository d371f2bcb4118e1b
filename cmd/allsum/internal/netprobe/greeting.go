package netprobe

import (
	"encoding/binary"
	"net"
	"net/netip"
	"time"
)

// now reads the wall clock. A test builds an allsum in which this line differs.
var now = time.Now

// A greeting is what a server sends first on a connection for pings.
type greeting struct {
	UnixNano int64    // by the server's clock
	Client   [16]byte // the address from which the connection seems to come
}

func greet(conn net.Conn) error {
	g := greeting{UnixNano: now().UnixNano(), Client: ipOf(conn.RemoteAddr()).As16()}
	return binary.Write(conn, binary.LittleEndian, g)
}

func readGreeting(conn *net.TCPConn) (g greeting, err error) {
	err = binary.Read(&lossDetector{conn: conn}, binary.LittleEndian, &g)
	return g, err
}

// noteGreeting fills in what the greeting tells of a path. The connection was dialed at began.
func (p *Path) noteGreeting(g greeting, local net.Addr, began time.Time) {
	// The server read its clock at some time since began. Take the least offset that
	// fits, so that a slow host or network is never taken for a wrong clock.
	theirs := time.Unix(0, g.UnixNano)
	p.Ahead = max(theirs.Sub(now()), 0) + min(theirs.Sub(began), 0)
	if seen := netip.AddrFrom16(g.Client).Unmap(); seen != ipOf(local) {
		p.SeenAs = seen
	}
}

func ipOf(addr net.Addr) netip.Addr {
	return addr.(*net.TCPAddr).AddrPort().Addr().Unmap().WithZone("")
}
