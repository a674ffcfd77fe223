package gateway

import "fitgate/internal/engine"

type modelList struct {
	Object string       `json:"object"`
	Data   []modelEntry `json:"data"`
}

type modelEntry struct {
	ID      string `json:"id"`
	Object  string `json:"object"`
	Created int64  `json:"created"`
	OwnedBy string `json:"owned_by"`
	// MaxModelLen is vLLM's name for the context length, which clients know.
	MaxModelLen int `json:"max_model_len,omitzero"`
}

// listModels lists the profiles that the caller's key may use.
func (c *call) listModels() modelList {
	list := modelList{Object: "list"}
	for _, name := range c.snapshot.profileNames() {
		if c.key.mayUse(name) {
			list.Data = append(list.Data, c.describe(c.snapshot.profiles[name]))
		}
	}
	return list
}

func (c *call) describe(p *profile) modelEntry {
	entry := modelEntry{ID: p.name, Object: "model", Created: c.gateway.started.Unix(), OwnedBy: string(engine.Gateway)}
	// A long prompt is moved to whichever replica has room.
	for _, b := range p.tiers[0].backends {
		entry.MaxModelLen = max(entry.MaxModelLen, b.view().model.Context)
	}
	return entry
}
