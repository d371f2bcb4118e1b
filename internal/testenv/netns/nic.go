package netns

import "fmt"

// AddRail gives every host another interface, on a bridge of its own. With the subnet
// "10.78.0", host a gets 10.78.0.1/24, and so on.
func (n *Network) AddRail(name, subnet string) {
	n.t.Helper()
	bridge := "br-" + name
	n.Switch.Run("ip", "link", "add", bridge, "up", "type", "bridge")
	for i, h := range n.Hosts {
		h.addInterface(name, fmt.Sprintf("%s.%d/24", subnet, i+1), bridge)
	}
}

// A NIC is one of a host's interfaces, with its port on the switch.
type NIC struct {
	Host *Host
	Name string
}

func (c NIC) port() string {
	if c.Name == "eth0" {
		return c.Host.port()
	}
	return c.Host.port() + "-" + c.Name
}

// Shape limits what the NIC sends to mbit Mbit/s. Zero lifts the limit.
func (c NIC) Shape(mbit int) {
	c.Host.network.t.Helper()
	c.Host.shape(c.Name, mbit)
}

// ShapeInput is Shape for what the NIC receives.
func (c NIC) ShapeInput(mbit int) {
	c.Host.network.t.Helper()
	c.Host.network.Switch.shape(c.port(), mbit)
}

// Lose makes the switch drop some percent of the packets that the NIC sends, at random.
func (c NIC) Lose(percent int) {
	c.Host.network.t.Helper()
	c.lose("iifname", percent)
}

// LoseInput is Lose for what the NIC receives.
func (c NIC) LoseInput(percent int) {
	c.Host.network.t.Helper()
	c.lose("oifname", percent)
}

// LoseNothing undoes Lose and LoseInput, for all NICs.
func (c NIC) LoseNothing() {
	c.Host.network.t.Helper()
	c.Host.network.Switch.Run("nft", "delete table bridge loss")
}

func (c NIC) lose(match string, percent int) {
	c.Host.network.t.Helper()
	c.Host.network.Switch.Run("nft", fmt.Sprintf(`table bridge loss {
		chain pass { type filter hook forward priority 0; %s %q numgen random mod 100 < %d drop; }
	}`, match, c.port(), percent))
}
