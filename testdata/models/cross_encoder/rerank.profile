rank-profile rerank inherits m {
    inputs {
        query(tokens) tensor<float>(d0[6])
    }
    function m_onnx_input_ids() {
        expression: tokenInputIds(6, query(tokens), attribute(tokens))
    }
    function m_onnx_attention_mask() {
        expression: tokenAttentionMask(6, query(tokens), attribute(tokens))
    }
    first-phase {
        expression: nativeRank
    }
    global-phase {
        rerank-count: 50
        expression: sum(m_logits)
    }
}
