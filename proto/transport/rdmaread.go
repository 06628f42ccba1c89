package transport

import "rcuda/proto/verbs"

// inbound is the state of what this end receives.
type inbound struct {
	queue                         []arrival // a ring, of the messages that cost a credit
	messagesArrived, messagesRead uint32
	ringArrived, ringRead         uint64
	taken                         uint32 // bytes of the oldest message

	toldMessagesRead uint32
	toldRingRead     uint64

	wanted, written uint32 // by a want message that is out, and by its answer
}

type arrival struct {
	header
	slot int // an inline message keeps its buffer until it has been read
}

// arrive checks a message against all that the peer has been allowed, and acts on it. mu is held.
func (c *RDMA) arrive(slot, size int) error {
	c.counters.Receives++
	if size < headerBytes {
		return errProtocol
	}
	h := parseHeader(c.buffers.inSlot(slot))
	if h.messagesRead-c.peerMessagesRead > c.messagesSent-c.peerMessagesRead || h.ringRead < c.peerRingRead || h.ringRead > c.ringWritten {
		return errProtocol
	}
	c.peerMessagesRead, c.peerRingRead = h.messagesRead, h.ringRead
	if !c.allows(h, size) {
		return errProtocol
	}
	switch h.kind {
	case inlineMessage, chunkMessage, offerMessage:
		c.queue[c.messagesArrived%uint32(len(c.queue))] = arrival{h, slot}
		if c.messagesArrived++; h.kind == chunkMessage {
			_, c.ringArrived = c.agreed.place(c.ringArrived, int(h.length))
		}
	case wantMessage, settleMessage:
		c.answer = h
	case writtenMessage:
		c.wanted, c.written = 0, h.length
	}
	if h.kind != inlineMessage {
		c.repost(slot)
	}
	return nil
}

func (c *RDMA) allows(h header, size int) bool {
	if h.kind.costsCredit() && (h.length == 0 || int(c.messagesArrived-c.messagesRead) == len(c.queue)) {
		return false
	}
	switch h.kind {
	case inlineMessage:
		return int(h.length) == size-headerBytes
	case chunkMessage:
		_, after := c.agreed.place(c.ringArrived, int(h.length))
		return int(h.length) <= c.agreed.chunkBytes() && after-c.ringRead <= uint64(c.agreed.ringBytes)
	case wantMessage:
		return c.offering && c.answer.kind == 0 && !c.isWorker && h.length > 0
	case settleMessage:
		return c.offering && c.answer.kind == 0
	case writtenMessage:
		return h.length > 0 && h.length <= c.wanted
	}
	return h.kind == offerMessage || h.kind == creditMessage
}

func (c *RDMA) repost(slot int) {
	if c.failure == nil {
		if err := c.buffers.postReceive(c.qp, slot); err != nil {
			_ = c.fail(err)
		}
	}
}

// Read implements Conn.
func (c *RDMA) Read(p []byte) (n int, err error) {
	c.inUse.RLock()
	defer c.inUse.RUnlock()
	if c.closed.Load() {
		return 0, ErrClosed
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(p) > 0 && n == 0 && err == nil {
		if err := c.await(func() bool { return c.messagesArrived != c.messagesRead }); err != nil {
			return 0, err
		}
		m := &c.queue[c.messagesRead%uint32(len(c.queue))]
		part := p[:min(len(p), int(m.length-c.taken))]
		if m.kind != offerMessage {
			n, err = c.copyOut(m, part)
		} else if n, err = c.takeOffer(m, part); err != nil {
			err = c.fail(err)
		}
	}
	return n, err
}

func (c *RDMA) copyOut(m *arrival, p []byte) (int, error) {
	var ok bool
	if m.kind == inlineMessage {
		ok = copySmall(p, c.buffers.inSlot(m.slot)[headerBytes+c.taken:][:len(p)])
	} else {
		offset, _ := c.agreed.place(c.ringRead, int(m.length))
		chunk := c.buffers.inRing[offset:]
		c.mu.Unlock()
		ok = copyToCaller(p, chunk[c.taken:][:len(p)])
		c.mu.Lock()
	}
	if !ok {
		return 0, &FaultError{}
	}
	c.counters.CopiedBytes += uint64(len(p))
	if c.taken += uint32(len(p)); c.taken == m.length {
		c.retire(m)
		c.giveCredit()
	}
	return len(p), nil
}

// retire ends the oldest message.
func (c *RDMA) retire(m *arrival) {
	switch m.kind {
	case inlineMessage:
		c.repost(m.slot)
	case chunkMessage:
		_, c.ringRead = c.agreed.place(c.ringRead, int(m.length))
	}
	c.messagesRead, c.taken = c.messagesRead+1, 0
}

// giveCredit sends the counts by themselves if no other message has carried them for long. A peer that waits for room
// has more than this outstanding.
func (c *RDMA) giveCredit() {
	due := func() bool {
		return int(c.messagesRead-c.toldMessagesRead) >= c.agreed.slots/2 || c.ringRead-c.toldRingRead >= uint64(c.agreed.ringBytes/4)
	}
	// A failure is for the Read that finds nothing more. The sender may have told the peer during the wait.
	if due() && c.awaitRoom(false) == nil && due() {
		_ = c.post(header{kind: creditMessage}, verbs.Work{})
	}
}

// takeOffer moves offered bytes straight to p if that is page-locked. Otherwise it asks for them as chunks, and returns 0.
func (c *RDMA) takeOffer(m *arrival, p []byte) (n int, err error) {
	c.mu.Unlock()
	region, pinned := c.regionOf(p) // which may register gigabytes
	c.mu.Lock()
	p = p[:min(len(p), int(c.qp.MaxTransfer()))]
	switch {
	case !pinned:
	case c.isWorker:
		c.wanted, c.written = uint32(len(p)), 0
		if err = c.send(header{kind: wantMessage, length: c.wanted, address: uint64(addressOf(p)), key: region.RemoteKey}, verbs.Work{}); err == nil {
			err = c.await(func() bool { return c.written > 0 })
		}
		n = int(c.written)
	default:
		source := verbs.Span{Address: m.address + uint64(c.taken), Key: m.key}
		if err = c.send(header{}, verbs.Work{Read: true, Local: span(p, region.LocalKey), Remote: source}); err == nil {
			err = c.awaitPosted()
		}
		n = len(p)
	}
	if err != nil {
		return 0, err
	}
	c.counters.DirectBytes += uint64(n)
	if c.taken += uint32(n); pinned && c.taken < m.length {
		return n, nil
	}
	taken := c.taken
	c.retire(m)
	if pinned && c.isWorker { // the client knows that it has written everything
		c.giveCredit()
	} else {
		_ = c.send(header{kind: settleMessage, length: taken}, verbs.Work{}) // the next Read reports a failure
	}
	return n, nil
}
