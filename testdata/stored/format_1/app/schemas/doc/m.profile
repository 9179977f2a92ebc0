rank-profile m {
    # Written by tfport. Converting again replaces this file: inherit the profile to add to it.

    inputs {
        query(m_user_id) tensor<float>(d0{})
        query(m_user_topics) tensor<float>(d0{},d1{})
    }

    constants {
        m_flatten_vector tensor<float>(d2[4]): file: tfport/m/m_flatten_vector.tbf
        m_flatten_table tensor<float>(d0{},d2[4]): file: tfport/m/m_flatten_table.tbf
        m_flatten_table_2 tensor<float>(d0{}): file: tfport/m/m_flatten_table_2.tbf
        m_global_average_pooling1d_vector tensor<float>(d2[4]): file: tfport/m/m_global_average_pooling1d_vector.tbf
        m_global_average_pooling1d_table tensor<float>(d1{},d2[4]): file: tfport/m/m_global_average_pooling1d_table.tbf
        m_global_average_pooling1d_table_2 tensor<float>(d1{}): file: tfport/m/m_global_average_pooling1d_table_2.tbf
        m_global_average_pooling1d_table_3 tensor<float>(d1{}): file: tfport/m/m_global_average_pooling1d_table_3.tbf
        m_user_hidden_weights tensor<float>(d0[8],d2[8]): file: tfport/m/m_user_hidden_weights.tbf
        m_user_hidden_vector tensor<float>(d0[8]): file: tfport/m/m_user_hidden_vector.tbf
        m_user_weights tensor<float>(d0[8],d1[6]): file: tfport/m/m_user_weights.tbf
        m_user_vector tensor<float>(d1[6]): file: tfport/m/m_user_vector.tbf
        m_click_vector tensor<float>(d1[18]): file: tfport/m/m_click_vector.tbf
    }

    function m_in_user_id() {
        expression: query(m_user_id)
    }

    function m_in_user_topics() {
        expression: query(m_user_topics)
    }

    function m_flatten() {
        expression: sum(m_in_user_id * constant(m_flatten_table), d0) + (constant(m_flatten_vector) * (1 - sum(m_in_user_id * constant(m_flatten_table_2), d0)))
    }

    function m_global_average_pooling1d() {
        expression: map(map(sum(m_in_user_topics, d1), f(a)(1)), f(a)(0 * a))
    }

    function m_global_average_pooling1d_2() {
        expression: map(merge(sum(m_in_user_topics * constant(m_global_average_pooling1d_table_2), d1), m_global_average_pooling1d, f(a,b)(a)), f(a)(1 - a))
    }

    function m_global_average_pooling1d_3() {
        expression: merge(sum(m_in_user_topics * constant(m_global_average_pooling1d_table_3), d1), m_global_average_pooling1d, f(a,b)(a)) + (m_global_average_pooling1d_2 * 1)
    }

    function m_global_average_pooling1d_4() {
        expression: sum((merge(sum(m_in_user_topics * constant(m_global_average_pooling1d_table), d1), m_global_average_pooling1d * tensor<float>(d2[4])(1), f(a,b)(a)) + (m_global_average_pooling1d_2 * constant(m_global_average_pooling1d_vector))) * m_global_average_pooling1d_3, d0) / sum(m_global_average_pooling1d_3, d0)
    }

    function m_user_hidden() {
        expression: relu(sum(concat(m_flatten, m_global_average_pooling1d_4, d2) * constant(m_user_hidden_weights), d2) + constant(m_user_hidden_vector))
    }

    function m_user() {
        expression: sum(m_user_hidden * constant(m_user_weights), d0) + constant(m_user_vector)
    }

    function m_in_item_BiasAdd() {
        expression: attribute(m_74390725)
    }

    function m_click() {
        expression: sigmoid(sum(concat(m_user, concat(m_in_item_BiasAdd, m_user * m_in_item_BiasAdd, d1), d1) * constant(m_click_vector), d1) + 0)
    }
}
